"""Small encoders with random weights, so that most tests need no download."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "a the person walks forward backward raises left right hand and then very slowly"


def build_small_tokenizer(limit):
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", *WORDS.split(), "[BOS]", "[EOS]"])}
    core = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = [(name, vocabulary[name]) for name in ("[BOS]", "[EOS]")]
    core.post_processor = processors.TemplateProcessing("[BOS] $A [EOS]", special_tokens=ends)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", bos_token="[BOS]", eos_token="[EOS]", model_max_length=limit
    )


_SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_small_bert(directory):
    torch.manual_seed(0)
    (tokenizer := build_small_tokenizer(40)).save_pretrained(directory)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **_SIZES)).save_pretrained(directory)
    return directory


def save_small_dino(directory):
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=56, **_SIZES)).save_pretrained(directory)
    return directory


def save_small_dual_encoder(directory, family):
    """A whole CLIP or SigLIP checkpoint, image tower included, as the hub holds them."""
    torch.manual_seed(0)
    (tokenizer := build_small_tokenizer(20)).save_pretrained(directory)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    text = {"vocab_size": len(tokenizer), "max_position_embeddings": 20, **ids, **_SIZES}
    vision = {"image_size": 32, "patch_size": 16, **_SIZES}
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(directory)
    return model

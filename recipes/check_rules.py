"""Check the obedience rules against real clips: python check_rules.py DATASET [SHEET.png]

For each rule, prints the pass rate of the training clips whose caption matches the rule's pattern, and of 150 other
clips. Captions often name the wrong side, so a sided rule passes on either side, and the last column gives the rate at
which the named side passes. The contact sheet shows the shortest clip that passes each rule.
"""

import re
import sys
from dataclasses import replace
from itertools import islice

import numpy as np

from mogic.data import Dataset
from mogic.evaluation.rules import mirror_rule, satisfies_rule
from mogic.evaluation.suite import CASES
from mogic.rendering import render_contact_sheet

SIDE = "(?P<side>left|right)"
WALK = r"walk\w*"
RUN = r"(run|jog|sprint)\w*"
THEN = r"( forwards?| straight)?,? (and |then |and then )?"
# Each pattern must match the whole caption after its grammatical subject.
CAPTION_PATTERNS = {
    "forward": rf"{WALK}( straight)? (forwards?|ahead|straight|in a straight line)",
    "backward": rf"(slowly )?({WALK}|steps|takes (\w+ ){{1,2}}steps) back(wards?)?( slowly)?",
    "step left": rf"(\w+ ){{0,3}}(side ?step\w*|steps?|sideways) (to )?(the |their |his )?{SIDE}",
    "slow": rf"slowly {WALK}( forwards?)?|{WALK} (forwards? slowly|slowly( forwards?)?)|slow walk",
    "brisk": rf"quickly {WALK}( forwards?)?|{WALK} (forwards? )?(quickly|fast|briskly)( forwards?)?|(fast|brisk) walk",
    "running": rf"{RUN}( straight)?( forwards?)?( quickly)?|run/jog",
    "turn left": rf"({WALK}{THEN})?turn\w* (to )?(the |their |his )?{SIDE}",
    "walk and turn left": rf"{WALK}{THEN}(turn\w* (to )?(the |their |his )?|90.degree (smooth )?){SIDE}( turn)?",
    "run and turn left": rf"{RUN}(/jog)?{THEN}(turn\w* (to )?(the |their |his )?|90.degree ){SIDE}( turn)?",
    "circle": rf"{WALK} (around )?in a (\w+ ){{0,2}}circle( \w*clockwise)?",
    "turn around": rf"({WALK}{THEN})?turns? around(,? and walks back)?",
    "spin": r"(spin|twirl|pirouette)\w*.{0,40}|.{0,30} (spins|twirls)( around)?",
    "raise left hand": rf"(rais|lift)\w* \w+ {SIDE} (hand|arm)\b.{{0,40}}",
    "wave left hand": rf".{{0,30}}wav\w+ (with )?\w+ {SIDE} (hand|arm).{{0,30}}",
    "throw left": rf"(throw|punch)\w* (\w+ ){{0,3}}with \w+ {SIDE} (hand|arm)",
    "kick left": rf"kick\w* (\w+ ){{0,4}}{SIDE} (leg|foot)",
    "stand on left leg": rf"(stand|balanc|hop)\w* on (one|(\w+ )?{SIDE}) (leg|foot).{{0,30}}",
    "both hands up": r"(raises|lifts|stretches) (\w+ ){1,2}(hands|arms) (up )?(above|over) \w+ head.{0,40}",
    "arms out": r".{0,30}(t[- ]pose|arms (straight )?out to (the|their|his) sides?).{0,20}",
    "jump in place": r"jump\w* (straight up|in place|up in the air|up)( once)?|high jump",
    "jump forward": r"(jump|leap)\w* forwards?( once)?|forward jump",
    "jump repeatedly": r"(jump|hop)\w* .{0,25}(twice|times|repeatedly).{0,30}|jumping jacks",
    "crouching": r"(squat|crouch)(e?s|t?ing)?( down.{0,40})?|.{0,20}(does|doing) squats.{0,20}",
    "bend over": r"bend\w* (over|down|forward).{0,25}",
    "sit down": r"sit\w* down.{0,30}",
    "get up": r"(stand|get)\w* up from.{0,30}",
    "lie": r".{0,40}\b(lay|lie|lying|fall)\w* (down|on).{0,40}",
    "crawling": r".{0,30}(crawl|on all fours).{0,40}",
    "still": r"(stand|remain|stay)\w* (\w+ )?still( and waits)?|(normal )?wait|standing|stands",
    "walk, sit": rf"{WALK}.{{0,25}} sits? down.{{0,30}}",
    "walk, jump": rf"{WALK}{THEN}(jump|hop|leap)\w*.{{0,30}}",
    "jump, walk": rf"(jump|hop|leap)\w*.{{0,25}} {WALK}.{{0,20}}",
    "walk, crouch": rf"{WALK}.{{0,25}} (squat|crouch|kneel)(e?s)?\b.{{0,40}}",
    "run, stop": rf"{RUN}.{{0,25}} stop\w*",
    "forward, backward": r".{0,25}forwards?,? (and )?then (\w+ ){0,3}backwards?.{0,30}",
    "there and back": rf"{WALK}{THEN}turns? around,? (and |then )*walks? back.{{0,30}}",
    "step left, step right": rf".{{0,10}}step\w* to \w+ {SIDE},? (and |then )+(back |steps )?to \w+ (left|right).*",
    "guard": r".{0,30}\b(fight\w*|boxing|combat) (idle|stance|guard).{0,30}",
    "aim": r".{0,20}\baim\w* .{0,20}(pistol|handgun).{0,30}|pistol (idle|aim\w*)",
    "chop": r".{0,30}\b(overhead|downward) (\w+ )?(chop|strike|slash).{0,30}|chop\w* wood.{0,30}",
    "push": r".{0,20}push\w* (a |something )?(heavy|box|crate).{0,30}",
    "crouch walk": r"crouch\w* (walk|forward)\w*( forward)?|walk\w* (forward )?(while crouch\w*|in a (\w+ )?crouch)",
    "crouch idle": r"crouch\w* idle|idle crouch\w*",
    "kneel": r"kneel\w*.{0,40}",
    "strafe left": rf"(straf\w*|(side ?step|shuffl)\w* (\w+ )?repeatedly|walk\w* sideways) (to \w+ )?{SIDE}.{{0,20}}",
    "sprint": r"sprint\w*( forward)?( loop| cycle)?|.{0,20}full (speed|sprint).{0,20}",
    "roll": r".{0,30}\b(forward roll|rolls? forward|dodge roll).{0,30}",
    "die": r".{0,30}(dies|death|falls|collapses).{0,20}\bback(wards?)?\b.{0,30}",
    "rise from floor": r"(stand|get|ris)\w* (up )?from (lying|(the|their) back)(?!.*(crouch|kneel|sit)).{0,30}",
    "punch left": rf"(punch\w* with \w+ )?{SIDE} (jab|cross|punch|straight|hand|fist)",
    "clap": r"(clap|applau)\w*.{0,40}",
    "nod": r"(head )?nod\w*( \w+){0,3}",
    "shake head": r"shak\w* (\w+ )?head( \w+){0,3}|head shake.{0,20}",
    "shrug": r"shrug\w*( \w+){0,3}",
    "point left hand": r"point\w* (forward|ahead|at (you|someone)).{0,30}",
    "cheer": r"(cheer|celebrat)\w* .{0,25}(both (arms|hands|fists)|arms).{0,25}",
    "bow": r"bows?( deeply| politely)?|(formal|polite|deep) bow|takes a bow",
    "45 left": r".{0,20}turn\w* (\w+ )?45\b.{0,30}",
    "135 left": r".{0,20}turn\w* (\w+ )?135\b.{0,30}",
    "two jumps": r"(jump|hop)\w* .{0,25}(twice|two times).{0,20}",
    "three jumps": r"(jump|hop)\w* .{0,25}(three|3) times.{0,20}",
    "one kick": r"(front|side|roundhouse) kick|kick\w* (\w+ ){0,4}once.{0,25}",
    "two kicks": r".{0,20}kick\w* .{0,30}(twice|two times).{0,25}",
    "two squats": r".{0,20}(squat\w* .{0,20}(twice|two times)|two (\w+ )?squats).{0,25}",
    "no jump": r"(stand|remain|stay)\w* (\w+ )?still( and waits)?|(neutral |standing )?idle",
    "no walk": r"(stand|remain|stay)\w* (\w+ )?still( and waits)?|(neutral |standing )?idle",
    "no wave": rf"{WALK}( straight)? (forwards?|ahead|straight|in a straight line)",
}
SUBJECT = r"^((a|the|this) )?(person|man|figure|woman|someone|he|she)( is)? |[.]$"
NEGATIVE_COUNT = 150


def main(dataset_directory: str, sheet: str = "") -> None:
    examples = []
    dataset = Dataset(dataset_directory)
    clips = [clip for clip in dataset.clips("train") if clip.end - clip.start <= 10 * dataset.fps]
    captions = [[re.sub(SUBJECT, "", caption.lower()) for caption in clip.captions] for clip in clips]
    print("| Rule | Matching clips | Matching pass | Others pass | Side agrees |\n| --- | --- | --- | --- | --- |")
    for case in (case for case in CASES if case.name in CAPTION_PATTERNS):
        matches = [
            next(filter(None, (re.fullmatch(CAPTION_PATTERNS[case.name], text) for text in texts)), None)
            for texts in captions
        ]
        rules = {"left": case.rule, "right": mirror_rule(case.rule)} if case.sided else {"": case.rule}
        positives = [index for index, match in enumerate(matches) if match]
        unmatched = [index for index, match in enumerate(matches) if not match]
        negatives = np.random.default_rng(0).permutation(unmatched)[:NEGATIVE_COUNT]
        sides = {
            index: {side for side, rule in rules.items() if satisfies_rule(rule, dataset.motion(clips[index]))}
            for index in [*positives, *negatives]
        }
        side_agreements = [
            side in sides[index]
            for index in positives
            if sides[index] and (side := matches[index].groupdict().get("side"))
        ]
        verdicts = [[bool(sides[index]) for index in indices] for indices in (positives, negatives)]
        cells = [f"{np.mean(values):.0%}" if values else "" for values in (*verdicts, side_agreements)]
        print(f"| {case.name} | {len(positives)} | {' | '.join(cells)} |")
        if sheet:
            motions = (dataset.motion(clip) for clip in sorted(clips, key=lambda clip: clip.end - clip.start))
            passing = (motion for motion in motions if satisfies_rule(case.rule, motion))
            examples += [replace(motion, text=f"[{case.name}] {motion.text}") for motion in islice(passing, 1)]
    if sheet:
        render_contact_sheet(examples, frames=5, size=120, columns=3).save(sheet)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Device selection and Hugging Face loading, shared by the models and the local captioner."""

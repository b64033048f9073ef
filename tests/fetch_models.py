"""Downloads the models that the tests use, so that the tests themselves talk to loopback only.

It loads them as Reactune does. That also works through a mirror that cannot list a model's files.
"""

from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

if __name__ == "__main__":
    for loader in (AutoTokenizer, AutoModelForCausalLM):
        loader.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    SentenceTransformer("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")

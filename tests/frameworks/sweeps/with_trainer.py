"""Trains with Hugging Face's Trainer, and scores the best checkpoint. The first run to need a tokenizer saves it."""

import argparse
import os

import pace
import shared
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

TOKENIZER = "cache/tokenizer"

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--output_dir", default="trained")
args = parser.parse_args()


class MeetAfterEachEpoch(TrainerCallback):
    def on_save(self, _, state, control, **__):
        pace.meet(f"saved-{state.global_step}-", args.seed)


def load_tokenizer():
    if not os.path.isdir(TOKENIZER):
        words = Tokenizer(WordLevel({str(number): number for number in range(256)} | {"[PAD]": 256}))
        words.pre_tokenizer = Whitespace()
        PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]").save_pretrained(TOKENIZER)
    return PreTrainedTokenizerFast.from_pretrained(TOKENIZER)


texts = [" ".join(map(str, row)) for row in shared.load_data(args.seed).tolist()]
with pace.turn("tokenizer", args.seed):
    tokenizer = load_tokenizer()
data = [{"input_ids": ids, "labels": ids} for ids in tokenizer(texts)["input_ids"]]

set_seed(args.seed)
config = GPT2Config(vocab_size=257, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
settings = TrainingArguments(
    args.output_dir,
    seed=args.seed,
    num_train_epochs=3,
    eval_strategy="epoch",
    save_strategy="epoch",
    save_total_limit=2,
    load_best_model_at_end=True,
    report_to="tensorboard",
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    settings,
    train_dataset=data,
    eval_dataset=data,
    processing_class=tokenizer,
    callbacks=[MeetAfterEachEpoch()],
)
trainer.train()
trainer.save_model()
trainer.save_metrics("eval", scores := trainer.evaluate())
shared.add_result(args.seed, scores["eval_loss"])

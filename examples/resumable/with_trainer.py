"""A Hugging Face Trainer that saves when it is warned, and goes on from there. Its argument is the number of steps."""

import signal
import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

warned = []
signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))


class StopWhenWarned(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        print(f"step {state.global_step}: done")
        # Every rank must stop at the same step.
        if trainer.accelerator.reduce(torch.tensor(len(warned), device=args.device), "sum"):
            control.should_save = control.should_training_stop = True


set_seed(0)
config = GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (256, 16))]
args = TrainingArguments("checkpoints", max_steps=int(sys.argv[1]), save_total_limit=2, disable_tqdm=True)
trainer = Trainer(model, args, train_dataset=data, callbacks=[StopWhenWarned()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
if trainer.state.global_step < args.max_steps:
    sys.exit("saved; the work is not done")

torch.save(model.state_dict(), "weights.pt")

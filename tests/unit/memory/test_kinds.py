import pytest

from gpuqueue.memory.kinds import command_words, takes_whole_gpu


@pytest.mark.parametrize(
    ("command", "whole"),
    [
        ("vllm serve some/model", True),
        ("/env/bin/vllm  serve some/model", True),
        ("python -m vllm.entrypoints.openai.api_server --model m", True),
        ("lm_eval --model vllm --tasks a", True),
        ("python -m sglang.launch_server --model-path m", True),
        ("CUDA_VISIBLE_DEVICES=0 wandb agent team/project/abc", True),
        ("python train.py --auto_find_batch_size", True),
        ("vllm serve some/model --gpu-memory-utilization 0.3", False),
        ("lm_eval --model vllm --model_args gpu_memory_utilization=0.4", False),
        ("python train.py --auto_find_batch_size False", False),
        ("python train.py --out runs/vllm --wandb --agent ppo", False),
    ],
)
def test_programs_that_fill_a_card_or_vary_take_a_whole_gpu(command, whole):
    assert takes_whole_gpu(command) == whole


def test_a_line_is_split_into_its_commands_without_quotes_or_redirections():
    line = """cd 'my dir' && python a.py --x "b > c" \\\n --y=d\\ e 2>&1 >"log $(date +%s)" | tee -a log # why"""
    assert command_words(line) == [["cd", "my dir"], ["python", "a.py", "--x", "b > c", "--y=d e"]]

import pytest

from gpuqueue.model.secrets import texts_to_hide, without_secrets


def test_settings_under_names_like_those_of_secrets_stay_in_the_log():
    env = {"GOOGLE_APPLICATION_CREDENTIALS": "/home/ann/key.json", "EOS_TOKEN": "<|end_of_text|>", "USE_KEY": "1"}
    env["STOP_TOKEN"] = "<|endoftext|>"
    assert texts_to_hide(env, "model=resnet50-pretrained") == []


@pytest.mark.parametrize("value", ["resnet50-imagenet", "cifar100", "llama3-8b", "observation.images.top"])
def test_words_under_a_name_that_only_ends_in_key_are_hidden_only_after_it(value):
    assert {bool(before) for before, _ in texts_to_hide({"CACHE_KEY": value}, "")} == {True}
    assert ("", value) in texts_to_hide({"CACHE_API_KEY": value}, "")


def test_a_short_secret_is_hidden_only_after_its_name():
    found = texts_to_hide({"DB_PASSWORD": "admin"}, "")
    assert ("DB_PASSWORD=", "admin") in found and all(before for before, _ in found)


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("DATABASE_URL", "postgres://ann:made-up-word@db/runs", "made-up-word"),
        ("SSH_KEY", "BEGIN\nmadeupfirstline\nEND", "madeupfirstline"),
        ("AWS_SECRET_ACCESS_KEY", "/made+up" * 5, "%2Fmade%2Bup" * 5),
        ("WANDB_KEY", "0a1b2c3d" * 5, "0a1b2c3d" * 5),
        ("OPENAI_KEY", "sk-madeUp0Key1x", "sk-madeUp0Key1x"),
        ("DB_PASSWORD", "hunter22", "hunter22"),
    ],
)
def test_a_secret_is_known_in_the_forms_that_programs_print(name, value, printed):
    assert ("", printed) in texts_to_hide({name: value}, "")


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["vllm", "--api-key", "a b", "--port", "80"], "vllm --api-key [hidden] --port 80"),
        (["fit", "--hf_token=abc", "+wandb.key=abc", "lr=1"], "fit --hf_token=[hidden] +wandb.key=[hidden] lr=1"),
        (["fit", "--db", "mysql://ann:a@b@db/runs"], "fit --db mysql://ann:[hidden]@db/runs"),
        (["fit", "--url=http://host/?token=abc&x=1"], "fit --url=http://host/?token=[hidden]&x=1"),
        (
            ["sh", "-c", "A=1 HF_TOKEN='a b' fit --password x y"],
            "sh -c A=1 HF_TOKEN=[hidden] fit --password [hidden] y",
        ),
        (["fit", '{"api_key": "abc", "n": 1}', "hf_" + "aB" * 17], 'fit {"api_key": [hidden], "n": 1} [hidden]'),
        (["fit", "--max_token", "9", "--use_auth_token", "--fp16"], "fit --max_token 9 --use_auth_token --fp16"),
    ],
)
def test_a_command_line_is_shown_without_its_secrets(words, shown):
    assert without_secrets(words) == shown

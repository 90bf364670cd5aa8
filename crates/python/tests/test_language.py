"""Language models."""

from pathlib import Path

import numpy as np
import pytest

import seafan
from models import alphabet
from seafan import Model


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return alphabet(tmp_path / "alphabet")


def test_a_prompt_is_a_turn_a_chat_or_a_raw_text(folder: Path) -> None:
    model = Model.load(folder)
    assert model.generate("abc", max_tokens=3) == "nop"
    assert model.generate([{"role": "user", "content": "abc"}], max_tokens=3) == "nop"
    assert model.generate("wx", raw=True, max_tokens=4) == "yzab"
    assert model.generate("a", raw=True, stop=["ef"]) == "bcd"
    assert model.run({"input_ids": [[0, 7]]})["logits"].argmax(-1).tolist() == [[1, 8]]


def test_streams_go_on_side_by_side(folder: Path) -> None:
    model = Model.load(folder)
    first, second = (model.generate(own, raw=True, stream=True, max_tokens=3) for own in "ak")
    assert [next(first), next(second), next(first)] == ["b", "l", "c"]
    first.close()
    assert model.generate("x", raw=True, max_tokens=2) == "yz"
    assert (list(first), list(second), list(second)) == ([], ["m", "n"], [])


def test_a_seed_decides_the_draws(folder: Path) -> None:
    model = Model.load(folder)
    texts = [model.generate("a", temperature=9, max_tokens=30, seed=seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert model.generate("a", temperature=9, top_k=1, max_tokens=3) == "nop"
    with pytest.raises(seafan.ArgumentError):
        model.generate("a", top_p=2, stream=True)


def test_it_is_saved_as_gguf_in_any_type(folder: Path, tmp_path: Path) -> None:
    plain, small = tmp_path / "plain.gguf", tmp_path / "small.gguf"
    Model.load(folder).save(plain)
    Model.load(plain).save(small, type="q8_0")
    assert small.stat().st_size < plain.stat().st_size / 2
    assert Model.load(small).generate("abc", max_tokens=3) == "nop"
    assert Model.load(small.read_bytes()).generate("abc", max_tokens=3) == "nop"


def test_adapters_learn_and_are_saved(folder: Path, tmp_path: Path) -> None:
    model = Model.load(folder)
    assert model.generate("d", raw=True, max_tokens=3) == "efg"
    with pytest.raises(seafan.ArgumentError, match="lora"):
        model.train(["dcba"])
    history = model.train(["dcba"] * 4, lora=8, lr=0.02, epochs=60)
    assert history[-1]["loss"] < np.log(2) < history[0]["loss"]
    model.save_adapter(tmp_path / "adapter")
    model.save(tmp_path / "merged.gguf")
    again = [Model.load(folder, adapter=tmp_path / "adapter"), Model.load(tmp_path / "merged.gguf")]
    assert [own.generate("d", raw=True, max_tokens=3) for own in (model, *again)] == ["cba"] * 3

import pytest
from support.adapters import PROBE_ADAPTER, PROBE_MODEL
from support.stand_in_hub import files_in

ADAPTER = files_in(PROBE_ADAPTER)


@pytest.fixture
def adapter_hub(hub):
    """Trainers push the tokenizer beside the adapter."""
    hub.files = ADAPTER | {"tokenizer.json": hub.files["tokenizer.json"]}
    return hub


def listed(fresco):
    return [line.split()[0] + " incomplete" * ("incomplete" in line) for line in fresco("list").stdout.splitlines()]


def test_an_adapter_is_downloaded_once_listed_and_removed(fresco, adapter_hub, store):
    expected = fresco.first_step(PROBE_MODEL, "--lora", PROBE_ADAPTER)
    assert fresco.first_step(PROBE_MODEL, "--lora", "acme/tuned") == expected
    assert files_in(store / "acme/tuned") == ADAPTER
    adapter_hub.requests.clear()
    assert fresco.first_step(PROBE_MODEL, "--lora", "acme/tuned") == expected
    assert adapter_hub.requests == []
    assert listed(fresco) == ["acme/tuned:LORA"]
    assert fresco("rm", "acme/tuned").returncode == 0
    assert not (store / "acme/tuned").exists()


def test_a_broken_download_is_taken_up_again(fresco, adapter_hub, store):
    adapter_hub.fail("adapter_config.json")
    assert fresco("download", "acme/tuned:lora").returncode == 1
    assert listed(fresco) in ([], ["acme/tuned:LORA incomplete"])
    adapter_hub.fail(None)
    assert fresco("download", "acme/tuned:lora").returncode == 0
    (store / "acme/tuned/adapter_model.safetensors").write_bytes(b"")
    assert listed(fresco) == ["acme/tuned:LORA incomplete"]
    assert fresco("download", "acme/tuned:lora").returncode == 0
    assert files_in(store / "acme/tuned") == ADAPTER


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_and_an_adapter_in_one_repository_leave_each_other_alone(fresco, hub, store, order):
    hub.files |= ADAPTER
    first, second = [("acme/both", files_in("models/demo")), ("acme/both:LORA", ADAPTER)][::order]
    assert fresco("download", first[0]).returncode == 0
    assert files_in(store / "acme/both") == first[1]
    assert fresco("download", second[0]).returncode == 0
    assert listed(fresco) == ["acme/both", "acme/both:LORA"]
    assert fresco("rm", first[0]).returncode == 0
    assert files_in(store / "acme/both") == second[1]
    assert listed(fresco) == [second[0]]


def test_a_name_of_the_wrong_kind_downloads_nothing(fresco, hub, store):
    assert "holds no LoRA adapter" in fresco("generate", "--lora", "acme/toy", "-p", "Hi").stderr
    hub.files = ADAPTER
    assert "is a LoRA adapter; give it to --lora" in fresco("generate", "-m", "acme/tuned", "-p", "Hi").stderr
    assert listed(fresco) == []

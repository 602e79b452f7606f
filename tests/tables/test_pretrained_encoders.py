import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.multiprocessing.reductions import StorageWeakRef

from deferkit.core.errors import UserError
from deferkit.data.cifar10 import Cifar10
from deferkit.data.image_folder import ImageFolder
from deferkit.preprocessing.encoders.files import EncoderFiles
from deferkit.preprocessing.encoders.image import ImageEncoder
from deferkit.preprocessing.encoders.text import TextEncoder
from deferkit.preprocessing.restoring import restore
from deferkit.sheets.reading import read_sheet
from tests.tables.made_up_tables import claims, coloured_squares, table_of

pytestmark = pytest.mark.slow

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

TEXT, IMAGE = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"


def fetched(name):
    """Skips only when the hub cannot be reached. Any other error is deferkit's."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download(name, "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip(f"{name} is not in the cache, and Hugging Face cannot be reached")
    return EncoderFiles.find(name)


@pytest.fixture
def tiny_vit(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 8}
    config = transformers.ViTConfig(**sizes, intermediate_size=8, image_size=16)
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(
        tmp_path / "vit"
    )
    return tmp_path / "vit"


def test_a_text_vector_is_the_mean_of_its_own_tokens():
    encoder = TextEncoder(fetched(TEXT))
    texts = ["The parcel came three days late and the box was wet.", "Thanks!"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT)
    model = transformers.AutoModel.from_pretrained(TEXT)
    with torch.no_grad():
        alone = [model(**tokenizer(t, return_tensors="pt"))[0][0].mean(dim=0) for t in texts]
    np.testing.assert_allclose(encoder.embed(texts), torch.stack(alone), atol=1e-4)


def test_an_embedded_text_column(tmp_path):
    fetched(TEXT)
    source = table_of(claims(60), tmp_path, encoder=TEXT)
    dataset = source.load(0)
    stored = restore(json.loads(json.dumps(dataset.preprocessing)))
    embedded = np.array([feature.kind == "embedding" for feature in stored.features])
    assert embedded.sum() == 384
    np.testing.assert_allclose(dataset.train.inputs[:, embedded].mean(axis=0), 0, atol=1e-4)
    inputs = stored.transform(read_sheet(source.file))
    np.testing.assert_allclose(inputs[dataset.test.ids.astype(int)], dataset.test.inputs, atol=1e-3)


def test_an_image_vector_is_the_one_that_timm_gives():
    encoder = ImageEncoder(fetched(IMAGE))
    pixels = np.random.default_rng(0).integers(256, size=(2, 3, 64, 64), dtype=np.uint8)
    model = timm.create_model(f"hf-hub:{IMAGE}", pretrained=True, num_classes=0).eval()
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        wanted = model((torch.tensor(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std))
    np.testing.assert_allclose(encoder.embed(2, pixels.__getitem__, 64), wanted, atol=1e-3)
    assert encoder.own_size == 224
    with pytest.raises(UserError, match="does not read text"):
        TextEncoder(encoder.files).embed(["words"])


def test_a_local_encoder_is_stored_without_its_path(tmp_path, tiny_vit, monkeypatch):
    table = coloured_squares(tmp_path)
    source = ImageFolder(path=str(table), label="label", encoder=str(tiny_vit), image_size=24)
    dataset = source.load(0)
    assert str(tmp_path) not in json.dumps(dataset.preprocessing)
    rows = [int(case.removeprefix("case")) for case in dataset.test.ids]

    def transformed():
        return restore(dataset.preprocessing).transform(read_sheet(table))[rows]

    np.testing.assert_allclose(transformed(), dataset.test.inputs, atol=1e-3)
    shutil.move(tiny_vit, tmp_path / "pictures")
    with pytest.raises(UserError, match="DEFERKIT_ENCODERS"):
        transformed()
    monkeypatch.setenv("DEFERKIT_ENCODERS", str(tmp_path / "pictures"))
    np.testing.assert_allclose(transformed(), dataset.test.inputs, atol=1e-3)


def test_embedding_does_not_keep_every_batchs_tokens(tiny_vit):
    encoder, tokens, alive = ImageEncoder(EncoderFiles.find(str(tiny_vit))), [], []

    def watch(model, inputs, output):
        alive.append(sum(not earlier.expired() for earlier in tokens))
        tokens.append(StorageWeakRef(output.last_hidden_state.untyped_storage()))

    encoder.model.register_forward_hook(watch)
    images = np.zeros((8000, 3, 16, 16), dtype=np.uint8)
    assert encoder.embed(len(images), images.__getitem__, 16).shape == (8000, 8)
    assert len(alive) > 4
    assert max(alive) <= 1


def test_pickled_weights_are_refused(tmp_path):
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"no \.safetensors file"):
        table_of(claims(), tmp_path, encoder=str(tmp_path)).fingerprint()


@pytest.mark.parametrize("embedded", [False, True])
def test_cifar10_takes_a_table_of_image_paths(tmp_path, tiny_vit, embedded):
    images = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
    stored = []
    for image in images:
        Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
        stored.append({"bytes": buffer.getvalue(), "path": ""})
    for split in ("train", "test"):
        pd.DataFrame({"img": stored, "label": [0, 1] * 10}).to_parquet(
            tmp_path / f"{split}.parquet"
        )
    dataset = Cifar10(root=str(tmp_path), encoder=str(tiny_vit) if embedded else None).load(0)
    assert dataset.test.inputs.shape == ((20, 8) if embedded else (20, 3, 32, 32))
    dataset.show(["test-7"])[0]["image"].save(tmp_path / "seven.png")
    (tmp_path / "new.csv").write_text("image\nseven.png\n")
    inputs = restore(dataset.preprocessing).transform(read_sheet(tmp_path / "new.csv"))
    np.testing.assert_allclose(inputs[0], dataset.test.inputs[7], atol=1e-3)

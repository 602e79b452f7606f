"""Checkpoints with random weights, small enough to make for each test."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SIDE, LONGEST = 16, 12
_LAYERS = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
_VISION = {**_LAYERS, "patch_size": 8, "image_size": SIDE}
_SQUARE = {"height": SIDE, "width": SIDE}
_WORDS = ["<pad>", "<unknown>", "the", "parcel", "came", "late", "thanks", "<end>"]
_TEXT = {
    **_LAYERS,
    "vocab_size": len(_WORDS),
    "max_position_embeddings": LONGEST,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": len(_WORDS) - 1,
}


def vit(folder, seed=0, **switches):
    torch.manual_seed(seed)
    model = transformers.ViTModel(transformers.ViTConfig(**_VISION), add_pooling_layer=False)
    return _saved(folder, model, transformers.ViTImageProcessor(size=_SQUARE, **switches))


def clip(folder):
    config = transformers.CLIPConfig(text_config=_TEXT, vision_config=_VISION, projection_dim=6)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=_SQUARE)
    tokenizer = _tokenizer("input_ids", "attention_mask")
    return _saved(folder, transformers.CLIPModel(config), processor, tokenizer)


def siglip(folder):
    config = transformers.SiglipConfig(text_config=_TEXT, vision_config=_VISION)
    processor = transformers.SiglipImageProcessor(size=_SQUARE)
    return _saved(folder, transformers.SiglipModel(config), processor, _tokenizer("input_ids"))


def siglip_of_any_shape(folder):
    config = transformers.Siglip2Config(text_config=_TEXT, vision_config=_VISION)
    return _saved(folder, transformers.Siglip2Model(config), transformers.Siglip2ImageProcessor())


def _tokenizer(*input_names):
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(_WORDS)}, "<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(
        single="$A <end>", special_tokens=[("<end>", len(_WORDS) - 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", model_input_names=list(input_names)
    )


def _saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder

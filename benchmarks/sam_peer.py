"""Prompt a SAM checkpoint on square crops, and save every mask that it offers. sam.py starts this.

It takes the checkpoint's name, and then for each crop a file of pixels and prompts and the file to write.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from transformers import SamImageProcessorPil, SamModel

PROMPTS_AT_ONCE = 64 if torch.cuda.is_available() else 1  # one prompt's tensors already fill a processor's cache


def candidates(model: SamModel, embedding: torch.Tensor, prompts: torch.Tensor, side: int) -> dict[str, np.ndarray]:
    """The masks for N×2 points or N×4 boxes, with SAM's own estimate of their IoU, and their stability.

    A box gets one mask and a point three, as SAM's authors advise. Stability is the IoU of a mask's logits cut at 1
    and at -1.
    """
    are_boxes, parts = prompts.shape[1] == 4, []
    for batch in prompts.split(PROMPTS_AT_ONCE):
        given = {"input_boxes": batch[None]} if are_boxes else {"input_points": batch[None, :, None]}
        output = model(image_embeddings=embedding, multimask_output=not are_boxes, **given)
        logits = torch.nn.functional.interpolate(output.pred_masks[0], (side, side), mode="bilinear")
        stability = (logits > 1).sum((2, 3)) / (logits > -1).sum((2, 3)).clamp(min=1)
        parts.append((logits > 0, output.iou_scores[0], stability))
    columns = (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
    return dict(zip(("masks", "iou", "stability"), columns, strict=True))


@torch.inference_mode()
def main(checkpoint: str, *files: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, processor = SamModel.from_pretrained(checkpoint).to(device), SamImageProcessorPil.from_pretrained(checkpoint)
    for source, target in zip(files[::2], files[1::2], strict=True):
        crop, started = dict(np.load(source)), time.process_time()
        rgb = crop.pop("rgb")
        pixels = processor(rgb, return_tensors="pt")["pixel_values"].to(device)
        embedding = model.get_image_embeddings(pixels)
        saved = {"encoder_seconds": time.process_time() - started}
        for kind, prompts in crop.items():
            started = time.process_time()
            scaled = torch.from_numpy(prompts * pixels.shape[-1] / len(rgb)).float().to(device)
            saved |= {f"{kind}_{name}": part for name, part in candidates(model, embedding, scaled, len(rgb)).items()}
            saved[f"{kind}_seconds"] = time.process_time() - started
        np.savez_compressed(unfinished := Path(target).with_name("unfinished.npz"), **saved)
        unfinished.replace(target)
    print(json.dumps({"device": device}))


if __name__ == "__main__":
    main(*sys.argv[1:])

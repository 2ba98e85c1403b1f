"""Another lab and another scanner, for a batch on the training device. Nothing here waits for the host."""

import math

import torch
from torch.nn import functional

from stainseg_monai.nuclei.targets import FOREGROUND, OFFSET_UNIT, OFFSET_X, OFFSET_Y
from stainseg_monai.workflows.distillation.filters import halved, highest_nearby

# Some scanners show both stains in one red and sharpen strongly, so that nuclei show by their shape alone.
_HARSH_SHARE = 0.28


class BatchAugmentation:
    """Disturbs B×3×S×S images from 0 to 1, where S is a multiple of 8.

    Args:
        device: where the images are.
        mpp: their µm per pixel, by which blur and sharpening are scaled.
        strength: scales the changes of colour, and how often the harshest are made.
    """

    def __init__(self, device: torch.device, mpp: float, strength: float = 1.0) -> None:
        def tensor(values: list) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self._device, self._px_per_half_um, self._strength = device, 0.5 / mpp, strength
        stains = functional.normalize(tensor([[0.60, 0.72, 0.35], [0.15, 0.90, 0.35]]))
        self._basis = functional.normalize(torch.cat([stains, torch.linalg.cross(stains[0], stains[1])[None]]))
        self._unmix = self._basis.inverse()
        self._inks = tensor([[1, 1, 1], [1.2, 0.7, 0.15], [1.2, 0.45, 0.7], [0.1, 1.1, 0.9], [0.7, 1.2, 0.3]])
        self._to_ycc = tensor([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]]).T
        self._from_ycc = self._to_ycc.inverse()
        wave = torch.arange(8.0, device=device)
        scale = torch.where(wave == 0, 8**-0.5, 0.5)[:, None]
        self._cosines = torch.cos((2 * wave + 1) * wave[:, None] * math.pi / 16) * scale
        frequency = wave + wave[:, None]
        self._jpeg_steps = torch.stack([12 + 7 * frequency, *[(17 + 14 * frequency).clamp(max=99)] * 2]) / 255

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        power = self._strength * self._chance(image, 0.9) * self._draw(image, 0.2, 1.15)
        is_harsh = self._draw(image, 0, 1) < _HARSH_SHARE * self._strength
        image = self._restained(image, power, is_harsh)
        grey = image.mean(1, keepdim=True)
        image = grey + (image - grey) * (power * self._draw(image, -0.5, 0.5)).exp()
        mean = image.mean((2, 3), keepdim=True)
        return self._rescanned(mean + (image - mean) * (power * self._draw(image, -0.35, 0.35)).exp(), is_harsh)

    def with_glass(self, image: torch.Tensor, prob: float = 0.04) -> tuple[torch.Tensor, torch.Tensor]:
        """Cover part of some images with bare, dusty or inked glass. Also returns where, as B×1×S×S flags."""
        ink = ((self._clouds(image, 4) + 0.4 * self._clouds(image, 24)) * self._draw(image, 1, 6)).clamp(0, 1)
        ink = ink * self._draw(image, -0.8, 2.5).clamp(min=0) * (1 + 0.2 * self._clouds(image, 32))
        glass = self._draw(image, 0.85, 1) * torch.exp(-self._ink_hue(image) * ink)
        is_covered = (self._clouds(image, 2) > -0.5) & (self._draw(image, 0, 1) < prob)
        return torch.where(is_covered, glass.clamp(0, 1), image), is_covered

    def with_pale_nuclei(self, image: torch.Tensor, targets: torch.Tensor, prob: float = 0.3) -> torch.Tensor:
        """Fade the nuclei of some images, their insides more than their rims, as in vesicular nuclei.

        `targets` are the images' maps, at their size or at half of it.
        """
        share, offsets = targets[:, FOREGROUND, None], targets[:, OFFSET_X : OFFSET_Y + 1] * OFFSET_UNIT
        # Within a nucleus the offsets change by one a pixel. They jump at its rim, even where it touches another.
        span = (highest_nearby(offsets) + highest_nearby(-offsets)).amax(1, keepdim=True)
        inside = -highest_nearby(-share) * (4 - span).clamp(0, 1)
        clumps = (0.9 + 0.6 * self._clouds(share, share.shape[-1] // 3)).clamp(0, 1.2)
        fade = (
            self._chance(image, prob) * self._draw(image, 0.3, 1.3) * (0.7 + 0.3 * self._clouds(share, 8)).clamp(0, 1)
        )
        weight = (fade * (share * self._draw(image, 0, 0.5) + inside * clumps)).clamp(0, 1.1)
        weight, outside = functional.interpolate(
            torch.cat([weight, 1 - share], 1), image.shape[2:], mode="bilinear"
        ).split(1, 1)
        density = -image.clamp(min=1 / 255).log()
        around = (density * outside).sum((2, 3), keepdim=True) / outside.sum((2, 3), keepdim=True).clamp(min=1)
        return torch.exp(-density - weight * (self._draw(image, 0.5, 1) * around - density)).clamp(max=1)

    def _restained(self, image: torch.Tensor, power: torch.Tensor, is_harsh: torch.Tensor) -> torch.Tensor:
        def jitter(limit: float, channels: int = 1) -> torch.Tensor:
            return power * self._draw(image, -limit, limit, channels)

        density = -image.clamp(min=1 / 255).log()
        # Taking away the palest colour brightens dim microscopes, and clears a haze of stain.
        palest = halved(halved(density)).amin((2, 3), keepdim=True)
        density = density - palest * self._draw(image, 0, 1.6).clamp(max=1) * self._chance(image, 0.7)
        amounts = _mixed(density, self._unmix[None]) * (jitter(0.45) + jitter(0.45, 3)).exp()
        hues = self._basis + 0.1 * power[:, 0] * torch.randn(len(image), 3, 3, device=self._device)
        density = _mixed(amounts, functional.normalize(hues, dim=2))
        green = density[:, 1:2]
        one_red = torch.cat([green * self._draw(image, 0.15, 0.5), green, green * self._draw(image, 0.45, 0.9)], 1)
        faded = torch.lerp(density, one_red, self._draw(image, 0.2, 0.85)) * self._draw(image, 0.55, 1.2)
        density = torch.where(is_harsh, faded, density)
        lamp = jitter(0.15).abs() + jitter(0.05, 3) + 0.06 * self._chance(image, 0.2) * self._clouds(image, 2)
        ink = self._chance(image, 0.04) * self._draw(image, 0, 0.7) * self._clouds(image, 4).mul(3).clamp(0, 1)
        return torch.exp(-density - lamp - ink * self._ink_hue(image)).clamp(1e-3, 1) ** jitter(0.35).exp()

    def _rescanned(self, image: torch.Tensor, is_harsh: torch.Tensor) -> torch.Tensor:
        """Blurred or sharpened, noisy and compressed."""
        is_sharp = is_harsh & (self._draw(image, 0, 1) < 0.7)
        is_soft = (self._draw(image, 0, 1) < 0.45) & ~is_sharp
        sigma = torch.where(is_soft, 0.3 + 1.1 * self._draw(image, 0, 1) ** 2, self._draw(image, -0.9, 1.2).exp())
        sharpening = self._chance(image, 0.5 * self._strength) * 2.5 * self._draw(image, 0.2, 1) ** 2
        sharpening = torch.where(is_sharp, self._draw(image, 0.3, 2.5), sharpening)
        gain = torch.where(is_soft, -self._chance(image, 0.7 * self._strength), sharpening)
        image = image + gain * (image - _blurred(image, sigma * self._px_per_half_um))
        noise = torch.randn_like(image[:, :1]) * self._draw(image, 0, 0.03)
        noise = noise + torch.randn_like(image) * self._draw(image, 0, 0.012)
        image = (image + noise * self._chance(image, 0.3)).clamp(0, 1)
        return torch.lerp(image, self._compressed(image), self._chance(image, 0.3)).clamp(0, 1)

    def _compressed(self, image: torch.Tensor) -> torch.Tensor:
        """JPEG's losses: colour at half size, and rounded cosines in blocks of 8×8."""
        blocks = image.shape[-1] // 8
        ycc = _mixed(image, self._to_ycc[None])
        colour = functional.interpolate(halved(ycc[:, 1:]), scale_factor=2, mode="bilinear")
        ycc = torch.cat([ycc[:, :1], colour], 1)
        cosines = torch.kron(torch.eye(blocks, device=self._device), self._cosines)
        steps = self._jpeg_steps.repeat(1, blocks, blocks) * self._draw(image, 0.15, 1.0)
        ycc = cosines.T @ ((cosines @ ycc @ cosines.T / steps).round() * steps) @ cosines
        return _mixed(ycc, self._from_ycc[None])

    def _draw(self, image: torch.Tensor, low: float, high: float, channels: int = 1) -> torch.Tensor:
        return low + (high - low) * torch.rand(len(image), channels, 1, 1, device=self._device)

    def _chance(self, image: torch.Tensor, prob: float) -> torch.Tensor:
        return (self._draw(image, 0, 1) < prob).float()

    def _ink_hue(self, image: torch.Tensor) -> torch.Tensor:
        hue = self._inks[torch.randint(len(self._inks), (len(image),), device=self._device)]
        return hue[..., None, None] * self._draw(image, 0.8, 1.2, 3)

    def _clouds(self, image: torch.Tensor, detail: int) -> torch.Tensor:
        coarse = torch.randn(len(image), 1, detail, detail, device=self._device)
        return functional.interpolate(coarse, image.shape[2:], mode="bilinear")


def _mixed(image: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Each pixel times its image's 3×3 matrix."""
    mixed = image[:, :1] * rows[:, 0, :, None, None]
    for channel in (1, 2):
        mixed = torch.addcmul(mixed, image[:, channel : channel + 1], rows[:, channel, :, None, None])
    return mixed


def _blurred(image: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    line = torch.arange(image.shape[-1], device=image.device)
    kernel = torch.exp(-((line - line[:, None]) ** 2) / (2 * sigma**2))
    kernel = kernel / kernel.sum(-1, keepdim=True)
    return kernel @ image @ kernel.mT

"""A Hydra script: noisy descent towards a point."""

import logging
import random

import hydra

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    noise, position, speed = random.Random(config.seed), 5.0, 0.0
    for _ in range(config.steps):
        gradient = 2 * position + noise.gauss(0, 1)
        speed = gradient + (config.optim.momentum * speed if config.optim.name == "momentum" else 0)
        position -= config.optim.lr * speed
        log.info(f"val_error={abs(position):.4f}")
    log.info(f"test_error={abs(position + noise.gauss(0, 0.01)):.4f}")


if __name__ == "__main__":
    main()

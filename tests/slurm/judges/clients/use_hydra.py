"""An application of Hydra's. Its command line chooses the launcher."""

import hydra
from hydra.core.hydra_config import HydraConfig
from witness import place, report


@hydra.main(version_base="1.3")
def train(config):
    report(f"rate-{config.rate}", **place(rate=config.rate, id=HydraConfig.get().job.id))


if __name__ == "__main__":
    train()

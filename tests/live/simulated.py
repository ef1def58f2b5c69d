"""An agent with a real link, and no machine behind it."""

from treadle.agent.link import ManagerLink
from treadle.agent.machine import AttributeReporter
from treadle.model.devices import Device
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings.node import AttributeSettings
from treadle.protocol import agent
from treadle.protocol.address import ManagerAddress

GPUS = 8
ATTRIBUTES = AttributeReporter(AttributeSettings()).merged()  # this machine's


class SimulatedAgent:
    """Its tasks run until it is told to end them."""

    def __init__(self, name, ticket):
        devices = tuple(Device("nvidia.com/gpu", f"GPU-{name}-{index}", model="H100") for index in range(GPUS))
        self.spec = NodeSpec(name, Resources(2**20, 128_000), devices=devices, attributes=ATTRIBUTES)
        self.link = ManagerLink(ManagerAddress.from_ticket(ticket))
        self.running = set()
        self.started = 0
        self.epoch = 0

    def hello(self):
        reports = tuple(map(agent.Report, self.running))
        return agent.Hello(self.spec, reports, "simulated", "", revision=agent.REVISION)

    def on_welcome(self, welcome):
        self.epoch = welcome.epoch

    def renew_lease(self, until_ms):
        pass

    def usage_reports(self):
        return []

    async def handle(self, message, reply):
        if isinstance(message, agent.Launch):
            self.running.add(message.attempt)
            self.started += 1

    def end_tasks(self):
        while self.running:
            self.link.send(agent.Report(self.running.pop(), agent.Exit(0)))

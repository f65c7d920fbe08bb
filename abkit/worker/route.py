"""Choose the variables of an arm's agent, proxy and installer: where requests go, and who gets a key."""

from dataclasses import dataclass

from abkit.claude import environment
from abkit.claude.environment import BASE_URL, PORT, UPSTREAM
from abkit.formats.experiment import Arm
from abkit.scrub import is_secret
from abkit.worker.machine import Machine
from abkit.worker.process import own_home
from abkit.worker.process.proxy import HOST

_ANTHROPIC = "https://api.anthropic.com"


@dataclass(frozen=True)
class Route:
    """The way from one arm's agent to the API, or to the stand-in."""

    machine: Machine
    arm: str
    lane_env: dict[str, str]
    port: int
    stand_in: dict[str, str] | None = None  # variables that lead to it, in place of all that could lead to a paid API

    @property
    def upstream(self) -> str:
        """The address to which the agent would send its requests if it had no proxy."""
        if self.stand_in is not None:
            return self.stand_in[BASE_URL]
        is_about_proxy = any(name in self._config.env.get(BASE_URL, "") for name in (PORT, UPSTREAM))
        env = self.lane_env if is_about_proxy else self.machine.arm_env(self.arm, self.lane_env)
        return env.get(BASE_URL) or _ANTHROPIC

    def agent_env(self) -> dict[str, str]:
        """Return the agent's variables."""
        env = self._expanded(self.lane_env)
        own_address = env[BASE_URL] if PORT in self._config.env.get(BASE_URL, "") else None
        if self.stand_in is not None:
            env = environment.without_keys(env, self.lane_env) | self.stand_in
        if self._config.proxy or (self._config.command and own_address):
            env[BASE_URL] = own_address or f"http://{HOST}:{self.port}"
            for name in ("NO_PROXY", "no_proxy"):
                env[name] = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), HOST]))
        return env

    def proxy_env(self) -> dict[str, str]:
        """Return the proxy's variables. The agent's requests bring the key, so it has one only if the arm gives one."""
        env = self._expanded(self.lane_env)
        env = {
            name: value for name, value in env.items() if name in self._config.env or not environment.is_access(name)
        }
        if self.stand_in is None:
            return env
        given = {name: value for name, value in self.stand_in.items() if name in env or not environment.is_access(name)}
        return environment.without_keys(env, self.lane_env) | given

    def installer_env(self) -> dict[str, str]:
        """Return the installer's variables: no key, and no secret or place of the user's that the arm does not name."""
        env = environment.without_keys(self._expanded(self.lane_env), self.lane_env)
        inherited = own_home.without_users_places(env, self.machine.experiment.repo)
        return {
            name: value
            for name, value in env.items()
            if name in self._config.env or (name in inherited and not is_secret(name))
        }

    @property
    def _config(self) -> Arm:
        return self.machine.experiment.config.arms[self.arm]

    def _expanded(self, env: dict[str, str]) -> dict[str, str]:
        """Return these variables and the arm's own, with the stand-in's key where they ask for the user's."""
        if self._config.brings_tool:
            env = env | {PORT: str(self.port), UPSTREAM: self.upstream}
        return self.machine.arm_env(self.arm, env | (self.stand_in or {}))

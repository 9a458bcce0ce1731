"""No strategy: only the replay buffer stands against forgetting."""

from hpq_edge.learn.strategies.base import Strategy

METHOD = Strategy

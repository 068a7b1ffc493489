"""Karpenter's provisioning: which nodes it would launch for the pods that are Pending."""

from .controller import Karpenter

__all__ = ["Karpenter"]

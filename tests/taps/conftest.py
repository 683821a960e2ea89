from support.targets import new_root

__all__ = ["new_root"]

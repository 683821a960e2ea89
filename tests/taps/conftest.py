from support.servers import hdfs, s3
from support.targets import new_root

__all__ = ["hdfs", "new_root", "s3"]

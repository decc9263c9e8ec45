"""A dataset over a table that gives whole items."""

from ..reading import Rows
from ._dataset import TableDataset


class TrajectoryDataset(TableDataset):
    """Samples a table, and gives whole items. `TableDataset` has the arguments.

    Example:
        >>> import tensorflow as tf
        >>> from tfa_bridge._replay import reverb
        >>> table = reverb.Table.queue("pairs", 10, signature=tf.TensorSpec([2], tf.int64))
        >>> server = reverb.Server([table])
        >>> with server.localhost_client().writer(2) as writer:
        ...     writer.append(1)
        ...     writer.append(2)
        ...     writer.create_item("pairs", 2, priority=1.0)
        >>> dataset = reverb.TrajectoryDataset.from_table_signature(
        ...     f"localhost:{server.port}", "pairs", 1, rate_limiter_timeout_ms=0
        ... )
        >>> [sample.data.numpy().tolist() for sample in dataset]
        [[1, 2]]
    """

    _rows = Rows.ITEMS

"""Keras files, in the present zip archive or the older HDF5."""

from paritop.formats.description import HDF5_MAGIC, ZIP_MAGIC, Format
from paritop.formats.runtimes.tensorflow import TENSORFLOW

FORMAT = Format(
    name="keras",
    title="Keras",
    runs_on=(TENSORFLOW,),
    conversion_order=20,
    channels_last=True,
    suffixes=(".keras", ".h5", ".hdf5"),
    shared_suffixes=(".h5", ".hdf5"),
    lookalikes=r".*\.weights\.h5",
    containers=(ZIP_MAGIC, HDF5_MAGIC),
)

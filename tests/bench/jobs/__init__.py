"""Jobs from the field: kernels that public projects ship or benchmark, as a user would write them.

TOPIC.tk holds the kernels. TOPIC.py gives their origins, sizes and data, and their form in PyTorch.
"""

from . import (
    attention,
    decode,
    dense,
    experts,
    finance,
    imaging,
    learning,
    loops,
    media,
    models,
    networks,
    operators,
    pairs,
    patterns,
    quantised,
    ranks,
    recurrent,
    science,
    signals,
    sparse,
    spellings,
    stencils,
    steps,
    training,
)

TOPICS = [
    operators,
    networks,
    training,
    attention,
    quantised,
    experts,
    recurrent,
    loops,
    decode,
    dense,
    stencils,
    imaging,
    science,
    signals,
    pairs,
    sparse,
    media,
    spellings,
    finance,
    patterns,
    ranks,
    steps,
    learning,
    models,
]
JOBS = [job for topic in TOPICS for job in topic.JOBS]

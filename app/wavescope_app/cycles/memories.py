"""What a Calyx program leaves in its memories."""

import pandas as pd

from wavescope.calyx.run.face import final_memories
from wavescope.store.runs import Run
from wavescope_app.common import display

_WORDS_SHOWN = 10_000  # of each memory


def memories_view(run: Run) -> None:
    memories = final_memories(run)
    words = sum(map(len, memories.values()))
    same = ", the same as the original leaves" * (run.task == "improve")
    longest = max(map(len, memories.values()))
    cut = f"The table has the first {_WORDS_SHOWN:,} words of each. " * (longest > _WORDS_SHOWN)
    display.answer(
        f"The program ends with these {words:,} words in {', '.join(memories)}{same}.",
        f"{cut}Compare checks them against another run's, and gives no verdict if they differ.",
        terms=["final memories"],
    )
    # As text, since a word may be wider than any column type.
    columns = {
        name: pd.Series(
            ["unknown" if word is None else str(word) for word in own[:_WORDS_SHOWN]], dtype="str"
        )
        for name, own in memories.items()
    }
    table = pd.DataFrame(columns)
    table.insert(0, "word address", table.index)
    display.table(table, "final-memories")

"""What a forecast reads and writes: the file of a saved law, and the folder of a study."""

from jaxsched.forecast._stored.laws import is_saved_law, read_law, write_law
from jaxsched.forecast._stored.studies import SavedRun, is_results_folder, read_study

__all__ = ["SavedRun", "is_results_folder", "is_saved_law", "read_law", "read_study", "write_law"]

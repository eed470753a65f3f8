"""What every other package builds on: pytrees, settings, statuses, targets and tasks."""

from jaxboost._core.categories import is_category_code
from jaxboost._core.extras import import_optional
from jaxboost._core.keys import as_key, key_data
from jaxboost._core.monitoring import fingerprint, open_bar
from jaxboost._core.pytree import PyTree, array_module, is_traced, size_in_bytes, static
from jaxboost._core.reductions import any_true, highest
from jaxboost._core.settings import Settings, as_arrays, check_settings, positive
from jaxboost._core.status import Status, first_status, is_usable, require, require_count
from jaxboost._core.targets import LEAST_WEIGHT, Kind, Labels, Targets, encode, first_highest
from jaxboost._core.task import Task, Vote

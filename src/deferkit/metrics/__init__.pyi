from .functional import accuracy_coverage_curve as accuracy_coverage_curve
from .functional import coverage as coverage
from .functional import curve_area as curve_area
from .functional import deferred_accuracy as deferred_accuracy
from .functional import kept_accuracy as kept_accuracy
from .functional import oracle_accuracy as oracle_accuracy
from .functional import team_accuracy as team_accuracy
from .functional import team_accuracy_interval as team_accuracy_interval

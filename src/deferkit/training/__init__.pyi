from .fitting import Fitter as Fitter
from .loggers.base import Logger as Logger
from .loggers.base import Tracker as Tracker
from .stage import Stage as Stage

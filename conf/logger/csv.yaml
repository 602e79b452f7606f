name: csv
_target_: deferkit.training.loggers.csv_file.CsvLogger

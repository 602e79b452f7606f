# With agreement: ask about the cases whose two likeliest classes are closest.
name: margin

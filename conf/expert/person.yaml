name: person
_target_: deferkit.experts.Person
test_answers: 0
test_on: deferred
question: null
guidance: null

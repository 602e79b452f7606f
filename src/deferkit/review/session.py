"""What the review page shows, and what happens when someone answers on it."""

import threading
import time
from typing import Any

from deferkit.core.errors import require
from deferkit.review.answer_store import AnswerStore, Entry, Question
from deferkit.review.inbox import Inbox
from deferkit.review.page import field_of

# A case that a tab was shown is kept from other tabs for this long, if there are others to show.
_CLAIM_SECONDS = 120


class AnsweredElsewhere(Exception):
    """The case has an answer that this tab did not know of."""


class ReviewSession:
    """The server's threads call `view` and `answer`. The thread that trains calls the rest."""

    def __init__(self, inbox: Inbox, briefing: list[str]) -> None:
        self.inbox, self._briefing = inbox, briefing
        self.round_is_done, self.last_request = threading.Event(), time.monotonic()
        # Whether an answer was changed while the next step was being worked out.
        self.has_changes = False
        self._lock = threading.Lock()
        self._claims: dict[str, tuple[str, float]] = {}
        self._shown: dict[str, dict[str, Any]] = {}
        self._later, self._ending = 0, dict[str, str]()

    def begin_round(self, left: int) -> None:
        """`left` counts the questions of all rounds, this one included."""
        with self._lock, self.inbox.opened() as store:
            ids = self._open(store)
            self._shown = dict(zip(ids, self.inbox.cases.fields(ids), strict=True))
            self._later, self._ending = max(0, left - len(ids)), {}
            (self.round_is_done.clear if ids else self.round_is_done.set)()

    def end(self, state: str, text: str, router: str = "") -> None:
        self._ending = {"state": state, "text": text, "router": router}
        self.last_request = time.monotonic()

    def view(self, tab: str, by: str, case: str | None, skipped: list[str]) -> dict[str, Any]:
        """The next case for this tab or, with `case`, one that its reviewer has answered."""
        self.last_request = time.monotonic()
        with self._lock, self.inbox.opened() as store:
            waiting = [] if self.round_is_done.is_set() else self._open(store)
            if not waiting:
                self.round_is_done.set()
            asked = {q.case for questions in store.asked.values() for q in questions.values()}
            mine = [c for c in store.entries if c in asked and store.by.get(c, "") == by]
            view = {
                "question": self._briefing[0],
                "guidance": "".join(self._briefing[1:]),
                "classes": self.inbox.classes,
                "given": sum(entry.answer is not None for entry in store.entries.values()),
                "left": len(waiting) + self._later,
                "mine": mine,
            }
            if self._ending or (case not in mine and not waiting):
                return view | (self._ending or {"state": "choosing"})
            case = str(case) if case in mine else self._next(waiting, tab, skipped)
            fields = self._shown.get(case) or self.inbox.cases.fields([case])[0]
            return view | {
                "state": "asking",
                "case": case,
                "fields": [field_of(name, value) for name, value in fields.items()],
                "answer": self._stored(store, case),
            }

    def answer(self, case: str, answer: str | None, previous: Any, by: str) -> None:
        """It is on disk when this returns. `previous` is the `answer` of the tab's view."""
        require(answer is None or answer in self.inbox.classes, "That is not one of the answers.")
        require(not self._ending.get("router"), "The router is made. Use deferkit review --change.")
        with self._lock, self.inbox.opened() as store:
            question = self._question(store, case)
            now = self._stored(store, case)
            is_repeat = now == {"value": answer} and store.by.get(case, "") == by
            is_taken = now != previous and not is_repeat
            if is_taken:
                store.keep(
                    case, Entry(answer, question.marks, question.round), by, "a second answer"
                )
            elif not is_repeat:
                store.put(question, answer, by)
                self.has_changes |= self.round_is_done.is_set()
            if not self._open(store):
                self.round_is_done.set()
        if is_taken:
            raise AnsweredElsewhere("That case was answered elsewhere first. Yours is kept aside.")
        if now is not None and not is_repeat:
            self.inbox.outdate_runs(case)

    def _stored(self, store: AnswerStore, case: str) -> dict[str, str | None] | None:
        entry = store.entries.get(case)
        return {"value": self.inbox.class_of(store, entry.answer)} if entry else None

    def _question(self, store: AnswerStore, case: str) -> Question:
        runs = [store.asked.get(self.inbox.folder.name, {}), *store.asked.values()]
        found = [each for questions in runs for each in questions.values() if each.case == case]
        require(found, "That case was not asked.")
        return found[0]

    def _open(self, store: AnswerStore) -> list[str]:
        waiting = store.waiting.get(self.inbox.folder.name, [])
        return [case for case in waiting if case not in store.entries]

    def _next(self, waiting: list[str], tab: str, skipped: list[str]) -> str:
        now, own = time.monotonic(), self._claims.pop(tab, ("", 0))[0]
        claimed = {case for case, since in self._claims.values() if now - since < _CLAIM_SECONDS}
        turn = {case: place for place, case in enumerate(skipped, 1)}
        case = min(waiting, key=lambda c: (turn.get(c, 0), c in claimed, c != own))
        self._claims[tab] = case, now
        return case

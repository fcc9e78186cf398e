"""Checking an answer through the client, and marking it up."""

import pytest
from tallybox_client import errors


def test_an_answer_is_checked_and_marked_up_as_text(chat):
    chat.start_turn("What is my mean?")
    chat.add_result([{"<kg>": 70.1}, {"<kg>": 72.9}])
    execution = chat.exec("sum(row['<kg>'] for row in data) / 2")
    answer = chat.check_answer("😀 <b>71.5</b> & 70.1, not 75.1")
    assert not answer.supported and "75.1" in answer.text
    assert [(number.text, number.nearest) for number in answer.flagged] == [("75.1", 71.5)]
    assert answer.html(link=lambda number: number.execution_id and f'/"{number.execution_id}') == (
        '😀 &lt;b&gt;<mark class="tallybox-computed" title="Computed: result">'
        f'<a href="/&quot;{execution.id}">71.5</a></mark>&lt;/b&gt; &amp; '
        '<mark class="tallybox-source" title="From the data: t1, row 1, column &lt;kg&gt;">70.1</mark>, not '
        '<mark class="tallybox-unsupported" title="No source. The nearest computed value is 71.5">75.1</mark>'
    )
    struck = answer.mark_up(lambda number: f"~~{number.text}~~" if number.flagged else number.text)
    assert struck == "😀 <b>71.5</b> & 70.1, not ~~75.1~~"
    assert chat.check_answer("It is 71.5.").supported


def test_an_answer_is_not_checked_against_the_turn_before_a_start_that_failed(chat):
    chat.start_turn()
    chat.add_result([{"kg": 70.1}])
    with pytest.raises(errors.InvalidRequest):
        chat.start_turn(id="x" * 1000)
    with pytest.raises(errors.TallyboxError):
        chat.check_answer("It is 70.1.")

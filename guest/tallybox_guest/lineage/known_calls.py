"""What a call into a library is taken to do, judged by its name. A method of unknown name may change its object."""

from __future__ import annotations

import ast
import sys


def names_in(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These give back one of their arguments, a part of one, or a view of one.
GIVE_A_PART = names_in(
    "get setdefault pop popitem popleft next max min getattr vars choice heappop __getitem__ reduce"
    " asarray asanyarray reshape ravel view to_numpy transpose squeeze swapaxes memoryview"
)
# These give a new container with the same items.
COPY_A_CONTAINER = names_in("list tuple set frozenset dict sorted copy deque OrderedDict defaultdict sample choices")
# These give something from which their arguments' items can be had.
WRAP_CONTAINERS = names_in(
    "iter reversed enumerate zip zip_longest map filter items values chain from_iterable islice cycle product"
    " combinations permutations pairwise groupby nlargest nsmallest tqdm partial SimpleNamespace ChainMap"
)
# The methods of a table whose result goes on reading it.
READ_A_TABLE_LATER = names_in("groupby rolling resample expanding ewm iterrows itertuples items")
GIVE_PLAIN_VALUES = names_in("print len int float bool str repr round format isinstance hasattr range type hash")
GIVE_A_MASK = names_in("isin isna notna isnull notnull isnan isfinite between contains duplicated")
GIVE_PATHS = names_in(
    "Path PurePath PosixPath str fspath abspath realpath normpath expanduser resolve absolute as_posix glob iglob rglob"
    " strip dedent"
)
DRAW = names_in("plot hist boxplot bar barh line scatter pie area box kde density hexbin")
ADD_TO_A_CONTAINER = names_in("append appendleft add extend update insert")
RUN_SQL = names_in("sql execute executemany executescript query from_query sqldf")
TAKE_SQL = RUN_SQL | names_in("read_sql read_sql_query read_database sql_expr")

_CHANGE_A_TABLE = names_in(
    "insert pop update sort fill put resize itemset partition setfield __setitem__ __delitem__ __iadd__"
    " extend insert_column replace_column drop_in_place"
)
_CHANGE_NOTHING = names_in(
    "get keys values items copy count index union intersection difference issubset issuperset most_common total"
    " predict transform inverse_transform score decision_function summary summary2 conf_int forecast pdf cdf ppf sf"
    " show savefig save getvalue head tail describe tolist item isoformat strftime exists"
    " df pl arrow fetchdf fetchall fetchone fetchnumpy info render substitute"
) | frozenset(dir(str))
_PREFIXES_THAT_CHANGE_NOTHING = ("get_", "is_", "to_", "as_", "predict_", "print_", "score_")
_CHANGE_AN_OBJECT = _CHANGE_A_TABLE | DRAW | names_in("append add")
_CHANGE_THE_FIRST_ARGUMENT = names_in(
    "shuffle heappush heappop heapify heapreplace heappushpop insort insort_left insort_right setattr delattr setitem"
    " next copyto put place putmask put_along_axis fill_diagonal at __setattr__"
)
_KEYWORDS_THAT_ARE_CHANGED = names_in("out ax file buf fp stream")
_PREFIXES_THAT_WRITE = ("to_", "write", "save", "dump", "sink_", "export", "imsave", "imwrite")
_OPEN_NO_FILE = names_in(
    "print display exists isfile isdir is_file getsize stat remove unlink rmtree makedirs mkdir listdir join joinpath"
    " basename dirname splitext append add extend get startswith endswith replace split title set_title progress"
)
_WORDS_THAT_READ = ("read", "scan", "load", "open", "dataset", "connect", "file")


def name_of(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def root_of(node: ast.expr) -> str:
    """The variable with which a chain of attributes, items and calls begins, if any."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def changes_any_receiver(call: ast.Call) -> bool:
    """Whether the method changes its object even if that is a table, whose methods mostly return a new one."""
    return name_of(call) in _CHANGE_A_TABLE or any(
        keyword.arg in ("inplace", "in_place") and getattr(keyword.value, "value", True) is not False
        for keyword in call.keywords
    )


def may_change_receiver(call: ast.Call, *, is_result_used: bool) -> bool:
    """Whether the method may change an object that is not known to be a table."""
    name = name_of(call)
    if name in _CHANGE_NOTHING or name.startswith(_PREFIXES_THAT_CHANGE_NOTHING):
        return False
    if name in ("plot", "hist", "boxplot") and not call.args:
        return False  # A table plots itself, whereas axes are given what to plot.
    if is_result_used and name not in _CHANGE_AN_OBJECT:
        pandas = sys.modules.get("pandas")
        return not any(hasattr(getattr(pandas, table, None), name) for table in ("DataFrame", "Series"))
    return True


def changed_arguments(call: ast.Call) -> list[ast.expr]:
    changed = [keyword.value for keyword in call.keywords if keyword.arg in _KEYWORDS_THAT_ARE_CHANGED]
    # Such as `map(seen.append, rows)`.
    changed += [each for each in call.args if isinstance(each, ast.Attribute) and each.attr in ("append", "add")]
    return changed + call.args[:1] if name_of(call) in _CHANGE_THE_FIRST_ARGUMENT else changed


def writes(name: str) -> bool:
    """Whether the call writes to the file, buffer or connection that it is given."""
    return name.startswith(_PREFIXES_THAT_WRITE)


def may_open_files(name: str) -> bool:
    return name not in _OPEN_NO_FILE and name not in GIVE_PATHS and not name.endswith(("Error", "Exception"))


def reads(name: str) -> bool:
    """Whether even a bare word that the call is given is likely to name a file or folder."""
    return any(word in name.lower() for word in _WORDS_THAT_READ)

"""Analyses as a model writes them, over one set of clinic visits. Each must give the same bytes every time."""

import random

FRAME = "import numpy as np, pandas as pd\ndf = pd.DataFrame(data).dropna()\n"
PLOT = "import matplotlib.pyplot as plt\nkg = [row['kg'] for row in data if row['kg']]\n"
WEIGHTS = "kg = [row['kg'] for row in data if row['kg'] is not None]\n"


def visits(count=120):
    draw = random.Random(5)
    return [
        {
            "rid": f"r{number}",
            "site": draw.choice(["Århus", "Lyon", "東京"]),
            "day": f"2031-{number % 12 + 1:02}-{number % 28 + 1:02}",
            "age": (age := draw.randint(20, 80)),
            "kg": None if number % 17 == 3 else round(draw.gauss(60 + age / 4, 8), 1),
            "event": draw.randint(0, 1),
        }
        for number in range(count)
    ]


SUCCEEDING = {
    "descriptive statistics": WEIGHTS
    + "import statistics as s\nresult = [s.mean(kg), s.stdev(kg), s.quantiles(kg)]\nprint(len(kg))",
    "a bootstrap with random": WEIGHTS
    + "import random\nresult = sorted(sum(random.choices(kg, k=50)) / 50 for _ in range(200))[5::189]",
    "an unseeded Random": "import random\nrows = data[:]\nrandom.Random().shuffle(rows)\nresult = rows[:3]",
    "the order of a set": "print({row['site'] + row['day'] for row in data})\nresult = list({'a', 'b', 'c', 'd'})",
    "the hash of a string": "result = [hash(row['rid']) for row in data[:5]]",
    "exact arithmetic": WEIGHTS
    + "from decimal import Decimal\nfrom fractions import Fraction\n"
    + "result = [sum(Decimal(str(v)) for v in kg) / len(kg), Fraction(len(kg), len(data)), 3**200]",
    "local time and locale": "import datetime, locale, time\n"
    "result = [datetime.datetime.fromtimestamp(2e9), time.tzname, locale.setlocale(locale.LC_ALL, '')]",
    "a written CSV file": "import csv\nwith open('visits é.csv', 'w') as f: csv.DictWriter(f, data[0]).writerows(data)",
    "files in folders": "import json, os\nfor row in data[:9]:\n    os.makedirs(row['site'], exist_ok=True)\n"
    "    json.dump(row, open(f\"{row['site']}/{row['rid']}.json\", 'w'))",
    "a SQLite database": "import sqlite3\ndb = sqlite3.connect('v.db')\ndb.execute('create table v (site, kg)')\n"
    "db.executemany('insert into v values (:site, :kg)', data); db.commit()\n"
    "result = db.execute('select site, avg(kg) from v group by 1').fetchall()",
    "draws in forked workers": "import multiprocessing, random\ndef draw(_): return random.random()\n"
    "with multiprocessing.Pool(2) as pool: result = pool.map(draw, range(8))",
    "citations and a table": "import tallybox\nold = sorted(data, key=lambda row: -row['age'])[:4]\n"
    "tallybox.cite(old)\ntallybox.table(old, 'oldest')\ntallybox.progress(1.0)",
    "a value with no JSON form": "class Fit: pass\nresult = {'fit': Fit(), 'rule': lambda row: row}",
    "fenced code with await": "```python\nimport asyncio\nresult = await asyncio.sleep(0, len(data))\n```",
    "a warning": "import warnings\nwarnings.warn('small sample')\nresult = results[0]['meta']",
    "more output than a reply holds": "for number in range(30_000): print(number, number**0.5)",
    "numpy's global generator": "import numpy as np\nresult = np.random.normal(size=5).cumsum()",
    "a bootstrap with default_rng": WEIGHTS
    + "import numpy as np\nresult = np.percentile(np.random.default_rng().choice(kg, (500, 50)).mean(1), [2.5, 97.5])",
    "linear algebra": "import numpy as np\na = np.random.rand(60, 60)\n"
    "np.save('inverse.npy', np.linalg.inv(a))\nresult = np.linalg.svd(a @ a.T)[1][:3]",
    "a group-by and a pivot": FRAME
    + "display(df.pivot_table('kg', 'site', 'event'))\nprint(df.sample(3))\nresult = df.groupby('site').kg.describe()",
    "a monthly series saved as Parquet": FRAME
    + "result = df.set_index(pd.to_datetime(df.day)).kg.resample('ME').mean().rolling(3).mean()\n"
    + "result.to_frame().to_parquet('monthly.parquet')",
    "a permutation test": WEIGHTS
    + "from scipy import stats\n"
    + "test = stats.permutation_test((kg[:40], kg[40:]), lambda a, b: a.mean() - b.mean(), n_resamples=200)\n"
    + "result = [test.pvalue, stats.norm.rvs(size=2), stats.ttest_ind(kg[:40], kg[40:])]",
    "a regression and a survival fit": FRAME
    + "import lifelines, statsmodels.formula.api as smf\nresult = {'ols': smf.ols('kg ~ age + site', df).fit().params,"
    + " 'cox': lifelines.CoxPHFitter().fit(df[['age', 'event', 'kg']], 'age', 'event').summary}",
    "a random forest": FRAME
    + "from sklearn.ensemble import RandomForestClassifier\n"
    + "result = RandomForestClassifier(10).fit(df[['age', 'kg']], df.event).feature_importances_",
    "a histogram with Japanese labels": PLOT + "plt.hist(kg); plt.title('東京の体重'); plt.show()",
    "a figure saved as SVG and PDF": PLOT + "plt.plot(kg); plt.savefig('kg.svg'); plt.savefig('kg.pdf')",
    "seaborn's bootstrapped intervals": FRAME + "import seaborn as sns\nsns.barplot(df, x='site', y='kg', n_boot=50)",
    "plotnine's jitter": FRAME + "from plotnine import *\nggplot(df, aes('site', 'kg')) + geom_jitter()",
}

FAILING = {
    "an exception after output": "print(len(data))\nsum(row['kg'] for row in data)",
    "a failing exit with a result": "import sys\nresult = len(data)\nsys.exit(3)",
    "a syntax error": "print(len(data)",
    "a missing file": "open('/workspace/absent.csv')",
}

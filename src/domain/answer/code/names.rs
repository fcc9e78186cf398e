//! What Python's and its libraries' functions do with the constants that they are given. Any other function computes.

pub struct Names(&'static str);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.0.split(' ').any(|own| own == name)
    }
}

/// They put their arguments into the output.
pub const SHOWING: Names = Names("print pprint pp display write writelines writerow writerows dump exec system");
/// They give back their arguments in another form.
pub const WRAPPING: Names = Names(
    "str repr float list tuple set dict sorted reversed enumerate zip iter next eval literal_eval dumps loads pformat \
     dedent OrderedDict SimpleNamespace StringIO DataFrame Series from_dict from_records read_csv read_json concat array \
     asarray float64 int64 Decimal Fraction tabulate Markdown HTML Latex copy deepcopy join assign",
);
/// They give back their first argument, perhaps with other digits.
pub const ROUNDING: Names = Names("round around int abs format float32");
/// Given one argument, they give back a member of it.
pub const PICKING: Names = Names("min max");
/// Methods that put their arguments into their object.
pub const ADDING: Names = Names("append extend insert add update");
/// Methods whose result holds nothing of their object as it was typed.
pub const REDUCING: Names = Names(
    "mean sum std var median mode count nunique size prod corr cov quantile describe agg aggregate apply map transform \
     diff pct_change cumsum rank value_counts pivot_table idxmax idxmin argmax argmin index sem skew kurt any all dot \
     fit predict plot hist isin",
);
/// Attributes that give all that their object holds.
pub const VIEWS: Names = Names("T values loc iloc at iat style");
/// Their numbers are choices of the analysis, whatever the rows hold.
pub const CHOOSING: Names = Names(
    "isin cut qcut quantile percentile describe digitize histogram hist between clip set_xticks set_yticks xticks yticks \
     date datetime Timestamp timedelta range",
);
/// The names under which a job finds its rows.
pub const ROWS: Names = Names("data df results");
/// Functions that read rows.
pub const READING: Names = Names("sql frame query open read_csv read_json read_parquet read_excel");

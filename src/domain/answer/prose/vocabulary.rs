//! The words that change how a number is read. English is the fullest; the other languages have their commonest.

use super::phrases::Phrases;

/// Words that multiply, by their power of ten.
pub const SCALES: [(i64, Phrases); 8] = [
    (3, Phrases("thousand|tausend|tsd|mil|mille|mila|duizend|тыс*|千|천")),
    (4, Phrases("万|萬|만")),
    (5, Phrases("lakh|lakhs")),
    (6, Phrases("million*|mn|mln|mio|millón|millones|milhão|milhões|milion*|miljoen|млн|миллион*|百万")),
    (7, Phrases("crore|crores|千万|천만")),
    (8, Phrases("亿|億|억")),
    (
        9,
        Phrases(
            "billion|billions|bn|mrd|md|mds|mld|milliard*|mil milhões|mil millones|bilhão|bilhões|miliard*|miljard|\
             млрд|миллиард*",
        ),
    ),
    (12, Phrases("trillion|trillions|tn|billionen|billones|трлн|万亿|兆")),
];
/// They start like a scale, but are a unit of their own.
pub const NOT_SCALES: Phrases = Phrases("千克|千米|千卡|千瓦|千焦|兆瓦|兆字节");

/// Signs that values are kept in thousands, millions or billions, in a question, a column's name or code.
pub const KEPT_IN: [(i64, Phrases); 3] = [
    (3, Phrases("thousand*|tausend|milliers|miles de|000s|1e3|_k|$k|千")),
    (6, Phrases("million*|millones|milhões|mio|mn|1e6|1_000_000|1000000|$m|€m|百万")),
    (9, Phrases("billion*|milliard*|mrd|bn|1e9|1_000_000_000|1000000000|$b")),
];

pub const PERCENT: Phrases = Phrases(
    "%|percent|per cent|pct|percentage point*|percentage-point|pp|p.p.|prozent*|pour cent|pourcent*|por ciento|\
     por cento|\
     per cento|procent*|points de pourcentage|puntos porcentuales|процент*|个百分点|パーセント|퍼센트",
);

pub const BASIS_POINTS: Phrases = Phrases("basis point*|bps|points de base|basispunkt*|puntos básicos|个基点");

pub const ROUGHLY: Phrases = Phrases(
    "~|≈|\\approx|about|around|roughly|approximately|approx.|some|circa|ca.|c.|near|nearly|almost|close to|\
     on the order of|etwa|rund|ungefähr|knapp|fast|gut|environ|près de|presque|quelque|aproximadamente|unos|unas|\
     alrededor de|cerca de|casi|quase|quasi|ongeveer|bijna|около|примерно|почти|约|約|近|大概|およそ|약",
);
pub const ROUGHLY_AFTER: Phrases = Phrases("or so|-ish|左右|前後|程度|ほど");

pub const ABOVE: Phrases = Phrases(
    ">|≥|>=|over|above|more than|greater than|higher than|at least|exceed*|upwards of|über|mehr als|mindestens|\
     plus de|au moins|más de|al menos|mais de|più di|oltre|meer dan|более|свыше|超过|高于|大于|逾",
);
pub const ABOVE_AFTER: Phrases =
    Phrases("+|or more|or higher|or above|or older|and over|and above|and older|多|余|以上|超");
pub const BELOW: Phrases = Phrases(
    "<|≤|<=|under|below|less than|fewer than|lower than|at most|shy of|short of|unter|weniger als|moins de|menos de|\
     meno di|minder dan|менее|不到|低于|小于|不足",
);
pub const BELOW_AFTER: Phrases = Phrases("or less|or fewer|or lower|or below|or younger|and under|以下|未満|弱");

/// With these, a number may describe how the code chose its rows: "aged 65", "the last 30 days".
pub const SETTING: Phrases = Phrases(
    "aged|age|ages|within|between|up to|first|last|past|next|previous|latest|every|each|threshold|threshold of|\
     cut-off of|cutoff of|limit of|target of|goal of|window of|lag|letzten|derniers|últimos|最近|过去|過去",
);

/// So it may anywhere after one of these in its clause.
pub const LIMITS: Phrases = Phrases("threshold*|cut-off*|cutoff*");

/// A number without a sign may then be the size of a negative value.
pub const FALL_OR_GAP: Phrases = Phrases(
    "fell|fall*|drop*|declin*|decreas*|down|lower*|less|fewer|below|under|lost|loss*|lose*|losing|shr*|reduc*|cut*|dip*|\
     contract*|slid*|slip*|plung*|plummet*|collaps*|sank|slump*|shed|deficit*|short*|negative*|minus|inverse*|behind|\
     trail*|lag*|gap|differ*|apart|than|smaller|cheaper|cooler|colder|lighter|younger|slower|faster|earlier|sav*|\
     drawdown|off|absolute|magnitude|sank|sink*|gesunken|fiel*|gefallen|rückgang|weniger|niedriger|unter|abnahme|\
     abgenommen|verlor*|zurück|baiss*|chut*|diminu*|recul*|moins|perd*|inférieur*|baj*|cay*|caíd*|caiu|queda|dismin*|\
     redu*|descen*|menos|menor*|calo|sces*|gedaald|daal*|сниз*|сниж*|упал*|меньше|降|减|減|跌|低|少|下回|负|差|감소|하락",
);
/// Directly before a number, these say that it is no fall.
pub const RISE: Phrases = Phrases(
    "rose|rose by|risen by|grew|grew by|increased|increased by|increase of|rise of|gain of|gained|up|up by|climbed|\
     jumped|stieg um|augmenté de|aumentó|增长|增加|上升|增长了|增加了|上升了",
);
pub const MINUS: Phrases = Phrases("minus|negative|负|マイナス");

/// A whole number of any length after one of these is a name: "patient 4711".
pub const IDENTIFIED: Phrases = Phrases(
    "#|№|no.|nr.|id|id:|ids|number|store|site|model|row|line|run|runs|batch|sample|item|order|invoice|ticket|case|\
     record|\
     observation|patient|subject|participant|person|respondent|individual|user|customer|student|household|traveller|\
     traveler|employee|account|product|sku|zip|zip code|postcode|第",
);
/// After these only a short one is: "type 2".
pub const NUMBERED: Phrases = Phrases(
    "type|types|typ|tipo|stage|stages|stadium|grade|phase|class|level|tier|category|group|groups|gruppe|cluster|\
     cohort|arm|\
     ward|room|zone|region|district|version|option|step|part|section|chapter|page|figure|fig.|table|tabelle|chart|appendix|\
     question|scenario|rows|observations|column|cell|turn|query|trial|visit|day|days|tag|jour|día|week|weeks|woche|kw|\
     semaine|semana|month|quarter|year|fy|wave|round|period|cycle|lag|quartile|quintile|decile|component|factor|rank|\
     ranked|python|fortune|s&p",
);
/// A whole number before one of these is a name or a rank: "2型", "5 highest".
pub const NAMING_AFTER: Phrases =
    Phrases("型|期|号|位|番|highest|lowest|largest|smallest|biggest|best|worst|most|least|longest|shortest|top");
pub const ORDINAL_ENDINGS: Phrases = Phrases("st|nd|rd|th|er|re|e|ème|º|ª|-й|-я");
/// With a power of ten after it: "per 100,000".
pub const PER: Phrases = Phrases("per|/|every|pro|je|pour|por|cada|на|每|人口");

/// After these two, even a number that looks like a year or a name is a quantity.
pub const UNITS: Phrases = Phrases(
    "kg|g|mg|lb|lbs|km|m|cm|mm|ml|l|kcal|cal|kj|kwh|ms|min|h|°|ft|mi|ppm|bpm|mmhg|€|$|£|usd|eur|euro*|dollar*|francs|\
     pounds|tons|tonnes|calories|steps|miles|metres|meters|grams|seconds|minutes|hours|days|units|times|schritte|次|元|円|步|歩",
);
pub const COUNTED: Phrases = Phrases(
    "rows|records|entries|readings|observations|patients|people|persons|participants|subjects|respondents|students|\
     users|\
     customers|employees|visitors|members|women|men|children|adults|cases|deaths|visits|orders|items|of them|personen|\
     personnes|personas|人|名|个|件|例|条|家|台|명",
);
pub const CURRENCY_CODES: Phrases =
    Phrases("usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|sek|nok|dkk|pln|brl|mxn|krw|hkd|sgd|nzd|zar|rm|rs|rp|kr");

pub const STATISTICS: Phrases = Phrases(
    "mean|average*|median|total*|sum|count|max|maximum|min|minimum|summe|mittelwert|moyenne|promedio|平均|合计|合計",
);
/// What states a value.
pub const EQUALS: Phrases = Phrases(
    "is|was|were|are|:|has|had|sold|reached|averaged|totalled|totaled|ist|beträgt|betrug|est de|es de|为|是|约|約",
);
pub const TIME: Phrases = Phrases(
    "year*|date*|when|period*|season*|decade*|month*|quarter*|peak*|best|worst|earliest|latest|last|first|start*|end|\
     from|to|jahr*|année*|año*|ano|年",
);

/// A column with such a header holds names.
pub const ID_HEADERS: Phrases = Phrases("#|no.|nr|nr.|rank|rang|id|code|zip|postcode|排名|序号|順位");
/// With these it does if it is the first.
pub const FIRST_HEADERS: Phrases =
    Phrases("no|run|row|index|day|week|month|quarter|year|date|time|quartile|quintile|decile|cluster|stage");

/// Common words of languages that write a decimal point.
pub const POINT_LANGUAGES: Phrases = Phrases("the|and|of|is|are|your|with|mean|average|的|是|为|は|の|는");
/// Common words of languages that write a decimal comma.
pub const COMMA_LANGUAGES: Phrases = Phrases(
    "der|das|und|ist|von|bei|beträgt|insgesamt|le|les|est|des|une|el|los|las|del|es|uma|foi|não|il|della|è|het|een|и|\
     в|на",
);

"""What each command's help says after its options, in lines that fit a terminal."""

_CONDITIONS = """
A --where is NAME==VALUE (or =, !=, <, <=, > or >=), NAME in A,B, NAME not in
A,B, NAME is missing, or NAME is not missing. A value is such as France, 1e6,
5km, true or 2024-05-31, or base64 for binary. A missing value meets no
comparison, not even != or not in. Put quotes round text that is empty, has a
sign of comparison, looks like a number, has a comma and is in a list, or
starts with "query.".

A text file's columns are stored as text unless --keep gave them a type.
Ordering one by a number is then an error, and an empty cell is empty text,
not a missing value. stars==5 is an error too if such a column also has 5.0:
remove checks every row for that, and the other commands about 1,000.
"""

_KEYS = """
Keys are typed exactly as they are stored, or as base64 for binary. A
--key-file is UTF-8 with no header, and its empty lines are passed over. For
text that starts with a dash, write -- before it in find, and --key=-a in
remove.
"""

DETAILS = {
    "build": """
It says which columns it took as coordinates, and in what geometry. A text
file's columns and ids are text unless they are given a type. Only an index or
an empty file is replaced.
""",
    "add": """
It finds the index's axes and columns in the files by name, and says which
rows they got and which columns it left out. Without --upsert, a key that the
index has is an error.
""",
    "remove": f"""
--rows, --box and --source may be repeated and mixed, and --where narrows them
or --key. Alone, --where removes every row that meets it. It refuses != or not
in with unquoted text that no row has, which would remove everything: quote
the text if it is meant. A --box whose first longitude is the greater crosses
the date line, and is refused if it would so go more than half way round.

--source takes a name that info shows, or a path, and the file need not exist
any more. A name that could mean two files is refused. If build had a file by
a relative path, its absolute path finds it only from the same folder, while
it has the same points.

Keys, and a --where that is alone or with keys, are tested on the latest
version, under the writers' lock. The others choose their rows when the
command starts. If another writer commits meanwhile, the closing count says
"at most".
{_KEYS}{_CONDITIONS}""",
    "query": f"""
Each line has query, index and distance, then the stored columns, and then the
carried. Lines come by query, nearest first. A plain --radius is in the unit
of distances: metres on the Earth, and degrees on the sky. On a sphere, a
--point may be sexagesimal, as 12:30:45,-10:20:30.

A column of radii has the unit that its file declares or its name shows, as
error_km does. A missing radius is an error without --skip-invalid. For a
column whose name starts with a digit or a sign, write --radius query.NAME.
--unique holds all the queries and their pairs in memory.

An aggregate is headed as sum_population is, and each takes one search.
Missing values are passed over; with none left, a sum is 0 and the others are
empty. --count does not go with -k.
{_CONDITIONS}
A query.NAME may be followed by plus or minus a constant, such as 0.5, 5km or
P7D. A text file's column is read in the stored column's type, unless it is
given another, as in floors<query.limit:float. A name with + or - before a
digit needs quotes: query.'b-2'. An axis's name stands for the query's
coordinate.
""",
    "cluster": f"""
Clusters are numbered from 0, and noise is -1. The table has index and cluster
for each point that took part, in row order. In a stored column, a row that
--where left out is missing, so remove --where cluster==-1 removes only noise.
If another writer appends meanwhile, nothing is stored. --store rewrites an
index that is one file.
{_CONDITIONS}""",
    "find": f"""
Each key that is found gets a line, in the order asked. An absent one is no
error: a closing note counts them, and names the first 20. --how left adds the
column key, with each as it was given.
{_KEYS}""",
    "export": f"""
It writes the live rows in row order. Places, and points with a coordinate
system, become GeoParquet in a .parquet file. A .kds file is a new index,
whose rows are numbered from 0, and it keeps the geometry, system, units,
scale and offset, metadata and packing, and the key if that is among the
columns. Several --box keep the rows in any of them. Rows beyond --memory wait
in scratch files beside the output, which take about as much as the rows do
unpacked. The file appears only when it is complete. It never replaces the
index or one of its sources, and only a .kds file replaces another index.
{_CONDITIONS}""",
    "info": """
It shows the live and deleted points, the key, each segment, each source file
with its rows, and the bytes that each part and column takes. With --json, the
bytes are under sizes and column_sizes.
""",
    "plot": f"""
It draws a sample of the points on the first two axes, with the boxes of the
nodes or of a folder's segments. With --point, a second panel shows the first
query's neighbours. Integers with no unit and none below -1 are taken for
labels if some are -1, if the column's name contains "cluster", or if they
repeat and first appear in the order 0, 1, 2.
{_CONDITIONS}""",
}

"""The jobs of a script, once run, have made bash's launches and bash's files."""

import itertools
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

FILES = {
    "list.txt": "one\ntwo words\n",
    "data/a.txt": "",
    "data/b c.txt": "",
    "settings.env": "export EXP_SOURCED=$x\nfrom_file=${BASH_SOURCE[0]}\n",
    "child.sh": '#!/bin/bash\ncd "$(dirname "$0")"\nfor n in 1 2; do python child.py $n "$@"; done\n',
}
HEAD = """\
x=plain y='two  words' empty= n=0 pattern='data/*.txt' list=(a 'b c' '') top=$PWD
fit() { local x=$1; shift; python fit.py "$x" "$@"; }
pick() { echo "picked $1"; }
"""
WORDS = re.split(
    r"\s{3,}|\n",
    r"""--lr   0.1   -x=1   k=v   ''   ""   'a;b'   "it's"   '"'   \$x   a\ b\#c   größe   $x   ${x}_1   "$y"   $y
$empty   "$empty"   "${list[@]}"   ${list[@]}   "${list[*]}"   ${#list[@]}   $1   "$@"   "${@:2}"   $#   $0   $i
${unset:-a b}   "${y// /_}"   ${x^^}   ${x:1:2}   $((n++))   $((n*2))   {a,b}{1,2}   $(pick $x)   "$(pick "$y")"
`pick z`   "$(cat "$top/list.txt" | wc -l)"   $'a\tb'   $'a\nb'   data/*.txt   "data/*.txt"   $pattern   "$pattern"
none/*.x   [1,2]   ~   "~"   a/$x/$n/$x/$n   '$(false)'   '#'   a#b   "\\"   !x   %s   if   =   ${PWD##*/}""",
)
STATE = [
    "x=other", 'y="$x and $n"', "n=$((n + 1))", "((n += 2))", "list+=($x)", "export EXP_A=$n", 'export EXP_B="$y"',
    "unset EXP_GIVEN", "unset EXP_A", "shift", "set -- p 'q r'", "mkdir -p sub && cd sub", 'cd "$top"', "echo $x",
    'source "$top/settings.env"', "read -r x _ <<< $y", "printf -v x %03d $n", "sleep 0", "wait", "# python no.py \\",
    "export EXP_C=$'a\\nb\\e\"$'", "echo $x > note-@.txt", "cat > cfg-@.txt <<END\n$x \"$y\" \\$n '\nEND",
]  # fmt: skip
LAUNCHES = [
    "python a.py {}", "python \\\n  a.py {}", 'EXP_INLINE="$y" EXP_N=$n python3 -m a {}', "nohup python a.py {} &",
    "python a.py {} > out-@.txt 2>&1", "python a.py {} 2>> all.txt",
    "python a.py {} 2>&1 | tee -a all.txt", "fit $x {}",
    "python a.py {} && python b.py $x", "python a.py --fail {} || python b.py", "python a.py {} || python b.py",
    "python a.py --fail {} && python b.py", "[ $n -lt 2 ] && python a.py {}", "[[ $x = plain ]] || python a.py {}",
    "fit {} >> all.txt", 'bash "$top/child.sh" {}',
    "line='python a.py'; $line {}", "eval python a.py '$x' $n",
    "( python a.py {}; export EXP_D=1; python b.py ) &",
    "python a.py --stdin {} <<END\n$y\nEND", "time python a.py {}",
    'python a.py --stdin {} < "$top/list.txt"', "python a.py {} && x=next && python b.py $x",
    "echo $y | python a.py --stdin",
]  # fmt: skip
BLOCKS = [
    "for i in 1 'a b'; do\n{}\ndone", "for ((j_@ = 0; j_@ < 2; j_@++)) do\n{}\ndone",
    "if [ $((n % 2)) = 0 ]; then\n{}\nfi",
    "if false; then :; elif [[ $y == t* ]]; then\n{}\nelse python c.py; fi",
    "case $x in p*|q)\n{}\n;; *) python c.py; esac",
    "(\n{}\n)", "{{\n{}\n}}", 'while read -r i; do\n{}\ndone < "$top/list.txt"', "f_@() {{\n{}\n}}; f_@ 1 2",
    'cat "$top/list.txt" | while read i; do\n{}\ndone', "for i in 1 2 3; do [ $i = 2 ] && continue\n{}\ndone",
    "true && {{\n{}\n}}", "for i in 1 2; do\n{}\npython d.py $i; break; done",
]  # fmt: skip

launch = st.builds(
    lambda form, words: form.format(" ".join(words)),
    st.sampled_from(LAUNCHES),
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=4),
)
# A counter or function is named by the length of its body, so that no block inside it has the same.
statement = st.recursive(
    launch | st.sampled_from(STATE),
    lambda inner: st.builds(
        lambda form, body: form.replace("_@", str(len("".join(body)))).format("\n".join([":", *body])),
        st.sampled_from(BLOCKS),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(statements=st.lists(statement, min_size=1, max_size=5), last=launch)
def test_a_generated_script_makes_the_launches_that_bash_makes(desk, statements, last):
    numbers = itertools.count()
    lines = "\n".join([*statements, last, "python last.py $n"])
    text = re.sub(r"(?<=-)@", lambda _: str(next(numbers)), lines)
    desk.assert_same_as_bash(HEAD + text, "first", "second word", files=FILES)


@pytest.mark.parametrize(
    "text",
    [
        "for s in 1 2; do echo head $s; python a.py $s; done > results.txt",
        "for s in 1 2; do python a.py $s; done 2>&1 | tee list.txt",
        "{ echo a; cat list.txt; } > made.txt\npython a.py $(wc -l < made.txt)",
        "exec > all.txt 2>&1\npython a.py\ncd data\npython b.py",
        "python a.py\nfor s in 1 2; do echo $s; done > made.txt\nmv made.txt moved.txt\npython b.py",
        "python a.py\nrm -r data\nmkdir data\ncd data\npython b.py > b.txt",
        "python a.py > data/new.txt\npython b.py data/*.txt",
        "python a.py && cd data && python b.py\npython c.py",
        "pushd data > /dev/null\npython a.py\npopd\npython b.py\ncd data; cd -; python c.py",
        'python() { command python -u "$@"; }\npython a.py',
        "f() { python a.py $1; return; python b.py; }\nf 1 && f 2\nf 3",
        "main() { for s in 1 2; do python a.py $s; done; }\nmain || exit 1\npython b.py",
        "python a.py && for s in 1 2; do python b.py $s; done",
        "set -euo pipefail\nIFS=$'\\n\\t'\nfor s in 1 2; do [ $s = 1 ] && python a.py $s; done\npython b.py",
        "set -a\n. ./settings.env\nEXP_ALL=1\npython a.py $from_file",
        "EXP_X=1 ./child.sh 'a b' > child.txt\nsh child.sh",
        "while getopts s: flag; do seed=$OPTARG; done\npython a.py $seed",
        "declare -A rate=([a]=1 # first\n [b]=2)\nfor k in a b; do python a.py ${rate[$k]}; done",
        'mapfile -t rows < <(sort -r list.txt)\npython a.py "${rows[@]}"',
        "source <(echo 'x=1')\npython a.py $x $(< list.txt)",
        "run() { python a.py $1; }\nexport -f run\nseq 2 | xargs -I{} bash -c 'run {}'",
        "i=0\nuntil ((i++ == 2)); do python a.py $i & pids+=($!); done\nfor p in ${pids[@]}; do wait $p; done",
        'python a.py --fail || { echo "failed: $?" > why.txt; exit 1; }',
        "if grep -q one list.txt && ! command -v nothing; then python a.py; fi",
        "[[ ab =~ ^(a| )(b)$ ]] && python a.py ${BASH_REMATCH[2]}",
        "python a.py --stdin <<-'END' | tee out.txt\n\t$x 'q'\n\tEND\npython b.py",
        "x=$(case a in a) echo yes;; esac)\npython a.py $x $((16#ff)) $[1+1]",
        "shopt -s nullglob\npython a.py none/*.x",
        "n=0\nEXP_N=$n python a.py $((n++)) data/*",
        "exec python a.py\npython b.py",
        "( python a.py --stdin ) < list.txt",
        "{ python read.py; python a.py --stdin; } < list.txt > out.txt",
        "f() { cd data; python a.py --stdin; }\ncat list.txt | sort -r | f",
        "echo 'python a.py --stdin' > inner.sh\ncat list.txt | bash inner.sh\nbash inner.sh <<< text",
        "for s in 1; do python a.py --stdin; done < list.txt",
        "{ read a; read b; } < list.txt\npython a.py $a $b",
        "exec < list.txt\npython a.py --stdin",
        "python a.py\n{ sort -r; } < list.txt > sorted.txt",
        "python a.py --out r\n[ ! -d r/x ] && mkdir -p r/x\nif [[ ! -e r/y ]]; then mkdir -p r/y; fi\npython b.py",
        "f() ( python a.py $1 )\nexport -f f\necho 'f 1' > inner.sh\nbash inner.sh",
    ],
)
def test_an_awkward_script_makes_the_launches_that_bash_makes(desk, text):
    desk.assert_same_as_bash(text, "-s", "7", files=FILES)

from gpuqueue.shell.parser import Parser


def parsed(code):
    parser = Parser(code, "jobs.sh")
    parser.statements()
    return parser


def test_a_commands_span_has_its_redirections_and_no_comment():
    code = "A=1 fit 'a b' > log  # why\nf() { echo $(date -u) ; }"
    spans = [code[slice(*command.span)] for command in parsed(code).simple_commands()]
    assert spans == ["A=1 fit 'a b' > log", "date -u", "echo $(date -u)"]


def test_a_compound_commands_span_runs_from_its_keyword_to_its_last_redirection():
    code = "for x in a; do b; done 2>&1  | cat"
    writer, _ = parsed(code).pipelines[-1].stages
    assert code[slice(*writer.span)] == "for x in a; do b; done 2>&1"


def test_a_hash_inside_a_word_starts_no_comment():
    code = "fit a#b '#' ${#x} $# # why"
    assert parsed(code).comments == [code.index("# why")]

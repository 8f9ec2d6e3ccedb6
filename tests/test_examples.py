from examples import c2pa_soft_binding, generator


def test_a_generated_picture_reads_back_its_own_id(capsys):
    generator.main()
    given, read = (line.split()[-1] for line in capsys.readouterr().out.splitlines())
    assert given == read


def test_a_stripped_manifest_is_found_through_the_mark(capsys):
    c2pa_soft_binding.main()
    printed = capsys.readouterr().out
    assert "has no manifest" in printed and "'A cup of coffee', signed by Example signer" in printed

import rowops


def test_the_package_comes_from_the_wheel():
    assert "site-packages" in rowops.__file__

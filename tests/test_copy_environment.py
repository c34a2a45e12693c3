"""What an agent finds in its copy, whatever variables its shell has kept."""


def test_an_editable_install_leads_to_the_copys_own_source(shop):
    shop.sh(
        """
        python -m venv --without-pip .venv; echo .venv >> .gitignore; commit
        echo $PWD/src > "$(echo .venv/lib/*/site-packages)/shop.pth"
        """
    )
    shop.agent(
        "env -i .venv/bin/python -c 'import shop; print(shop.__file__)' > $S/imported; pwd > $S/copy; fix"
    )
    shop.drive()
    copy = (shop.scratch / "copy").read_text().strip()
    assert (shop.scratch / "imported").read_text().strip() == f"{copy}/src/shop/__init__.py"

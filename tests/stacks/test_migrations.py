"""A test database that `--reuse-db` keeps proves nothing about other migrations than those it was made by."""

import pytest
from stack_projects import DJANGO, PYTEST

pytestmark = pytest.mark.stacks

FIRST = "shop/migrations/0001_initial.py"
ADD_FIELD = "swap $SRC '    cents = models' '    stock = models.IntegerField(null=True)\n    cents = models'"
MIGRATE = f".venv/bin/python manage.py makemigrations shop; {PYTEST}"


@pytest.fixture
def shop(project):
    """All is green, and the test database is there from the user's last run."""
    shop = project(DJANGO)
    shop.commit("fix")
    return shop


def columns(shop):
    query = "SELECT column_name FROM information_schema.columns WHERE table_name = 'shop_item' ORDER BY 1"
    return shop.sh(f'"$PSQL" -At test_$DATABASE -c "{query}"').split()


def test_an_edit_to_an_applied_migration_is_run(shop):
    step = "migrations.RunSQL('ALTER TABLE shop_item DROP cents')"
    shop.commit(f'printf "\\nMigration.operations.append({step})\\n" >> {FIRST}', "topic")
    shop.sh(PYTEST)
    shop.gate(1)
    assert "test_total" in shop.named("findings")


def test_a_new_migration_that_breaks_the_schema_fails_the_gate(shop):
    shop.write(
        {
            "shop/migrations/0002_drop.py": """\
                from django.db import migrations


                class Migration(migrations.Migration):
                    dependencies = [("shop", "0001_initial")]
                    operations = [migrations.RunSQL("ALTER TABLE shop_item DROP cents")]
                """
        }
    )
    shop.commit("", "topic")
    shop.gate(1)
    assert shop.result["outcome"] == "not-met" and "test_total" in shop.named("findings")


def test_an_undone_migration_takes_its_schema_with_it(shop):
    shop.commit(f"{ADD_FIELD}; swap pyproject.toml 'makemigrations --check --dry-run' check")
    agent = f"if [ $TURN = 1 ]; then {MIGRATE}; swap $TESTS test_total unused; else echo '# ' >> $SRC; fi"
    shop.loop(agent, "--until-max=2", 1)
    assert shop.turns == 2 and shop.status() == ""
    assert not shop.result["landed"]  # with the first turn's database, the second would be verified


def test_the_copies_leave_the_users_test_database_alone(shop):
    shop.commit(ADD_FIELD)
    shop.loop(MIGRATE)
    assert "0002" in shop.status()
    assert columns(shop) == ["cents", "id"]

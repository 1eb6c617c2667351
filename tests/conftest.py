# SPDX-License-Identifier: GPL-2.0
"""Joins pytest to the lab: a test that takes hosts a, b and c runs once in each fitting set-up."""
import pytest

from lab import image
from lab.guest import Hung
from lab.rig import Rig
from lab.setups import LEAKS, SETUPS, WAITS, Scope, selects
from lab.system import LabError

pytest.register_assert_rewrite("rds")

rig = Rig()
OUT_OF_STEP = pytest.StashKey()
VMS = pytest.StashKey()  # for each boot, how many VMs its cases need


def pytest_addoption(parser):
    parser.addoption("--scope", choices=("check", "test", "all"), default="test")
    parser.addoption("--match", action="append", default=[], metavar="PATTERN",
                     help="parts of SETUP/SUITE/CASE.VARIANT; * is a wildcard")
    parser.addoption("--images", choices=("build", "built"),
                     help="only build what the chosen tests boot; or trust that this was done")


def scope_of(config):
    return Scope[config.option.scope.upper()]


def needs_of(node):
    return frozenset(tag for mark in node.iter_markers("needs") for tag in mark.args[0].split())


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        needs = needs_of(metafunc.definition)
        fitting = [setup for setup in SETUPS if setup.takes(needs)]
        assert fitting, f"no set-up has the tags of {metafunc.definition.name}"
        metafunc.parametrize("setup", fitting, ids=lambda setup: setup.name)


def setup_of(item):
    return item.callspec.params.get("setup") if hasattr(item, "callspec") else None


def boot_of(item):
    """Name the VMs that a case runs on. `make check` has only one pair."""
    setup = setup_of(item)
    if not setup:
        return None
    words = [setup.boot] if setup.boot and scope_of(item.config) > Scope.CHECK else []
    return "+".join([*dict.fromkeys(setup.kernels), *words])


def worker_of(item):
    """Two clusters keep two cores busy, and more would spin on each other's locks.

    So the third worker has only the cases that wait.
    """
    setup = setup_of(item)
    if setup and scope_of(item.config) == Scope.CHECK:
        return "debug"
    if setup and setup.boot == WAITS:
        return WAITS
    on_debug = setup and setup.kernels[0] == "debug"
    return "debug" if on_debug and setup.boot in ("", "siw") else "rest"


def name_of(item):
    """The name that patterns match."""
    setup = setup_of(item)
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if "suite" in params:
        return f"kunit/{params['suite']}/{params['case']}"
    case = ".".join([item.originalname.removeprefix("test_"),
                     *(str(value) for value in params.values() if value is not setup)])
    suite = item.path.stem.removeprefix("test_")
    return f"{setup.name if setup else item.path.parent.name}/{suite}/{case}"


def is_chosen(item):
    setup = setup_of(item)
    least = Scope.TEST if item.path.name in ("test_lab.py", "test_layers.py") else Scope.ALL
    if setup:
        if not setup.takes(needs_of(item)):
            return False
        core = item.get_closest_marker("core")
        least = setup.scope(bool(core), bool(core and core.kwargs.get("adapters")), needs_of(item))
    return selects(item.config.option.match, scope_of(item.config), name_of(item), least)


def vms_for(item):
    roles = [index for index, role in enumerate("abc") if role in item.fixturenames]
    return max(2, *(setup_of(item).order[role] + 1 for role in roles))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Put the cases of one boot together, and have pytest-xdist give them to one worker."""
    items[:] = sorted(filter(is_chosen, items), key=lambda item: (
        SETUPS.index(setup_of(item)) if setup_of(item) else len(SETUPS)))
    vms = config.stash[VMS] = {}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(worker_of(item)))
        if setup_of(item):
            vms[boot_of(item)] = max(vms.get(boot_of(item), 0), vms_for(item))


def pytest_collection_finish(session):
    config = session.config
    kernels = dict.fromkeys(name for item in session.items if setup_of(item)
                            for name in setup_of(item).kernels[:config.stash[VMS][boot_of(item)]])
    if config.option.images == "built":
        image.take_as_built(set(kernels))
    elif config.option.images == "build":
        try:
            for name in kernels:
                image.initramfs(name)
        except LabError as error:
            pytest.exit(str(error), 1)
        pytest.exit("the images are ready", 0)


@pytest.fixture
def hosts(setup, request):
    boot, scope = boot_of(request.node), scope_of(request.config)
    return rig.enter(setup, request.config.stash[VMS][boot],
                     kmemleak=2 if scope == Scope.ALL else int(boot.endswith(LEAKS)),
                     cpus=setup.cpus if scope == Scope.TEST else 2)


@pytest.fixture
def a(hosts):
    return hosts[0]


@pytest.fixture
def b(hosts):
    return hosts[1]


@pytest.fixture
def c(hosts):
    return hosts[2]


def pytest_runtest_makereport(item, call):
    if not call.excinfo or call.when == "teardown" or not setup_of(item):
        return
    if call.when == "setup" or call.excinfo.errisinstance(Hung):
        item.stash[OUT_OF_STEP] = True
        return
    try:
        item.add_report_section(call.when, "connections", "".join(
            f"host {host.name}: {host.summary()}" for host in rig.hosts))
    except (Hung, OSError):
        item.stash[OUT_OF_STEP] = True


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Hosts that fail a check could fail the next cases too, so those get new ones."""
    if not setup_of(item):
        return
    sound = False
    try:
        if OUT_OF_STEP not in item.stash:
            rig.check()
            if not nextitem or not setup_of(item).leads_into(setup_of(nextitem)):
                rig.leave_setup()
            sound = True
    finally:
        if not sound or not nextitem or boot_of(nextitem) != boot_of(item):
            rig.power_off(scan=sound)

"""Runs the build's programs on processors that this machine does not have."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("MOESAIC_BIN", ROOT / "build" / "moesaic"))
BUILD = BINARY.parent
TIMEOUT = 3600  # seconds
XFD = 10 * 32 + 4  # the feature's number in Linux


def suite_filter(instruction_set):
    return "--gtest_filter=*/" + instruction_set.replace("-", "_")


def assert_suite_passed(output):
    assert not re.search(r"\[ +(FAILED|SKIPPED) +\]", output), output
    passed = re.search(r"\[  PASSED  \] (\d+) tests", output)
    assert passed and int(passed[1]) > 30, output


def on_arm(processor, program, *arguments):
    """Runs a cross-compiled test program under qemu-user, and returns what it prints."""
    command = [
        "qemu-aarch64",
        "-cpu",
        processor,
        "-L",
        BUILD / "arm64-root",
        BUILD / "arm64" / "tests" / program,
    ]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def on_bochs(processor, script, folder):
    """Boots Linux, with the test programs on its PATH, and returns what the shell script prints."""
    # Bochs has AMX but not XFD, the trap at its first use, without which Linux will not offer it. Told that
    # there is one, Linux grants the tiles but never saves them, so threads must not be pre-empted.
    # Without SSSE3, Linux leaves the vector registers alone when a timer makes it hash its entropy pool.
    options = f"setcpuid={XFD} clearcpuid=ssse3" if processor == "sapphire_rapids" else ""
    write_disc(script, folder, options)
    bochs = BUILD / "bochs" / "usr"
    libraries = bochs / "lib" / "x86_64-linux-gnu"
    (folder / "bochsrc").write_text(f"""
        cpu: model={processor}, ips=200000000, reset_on_triple_fault=0
        memory: guest=1024, host=1024
        romimage: file={bochs}/share/bochs/BIOS-bochs-latest, options=fastboot
        vgaromimage: file={bochs}/share/vgabios/vgabios.bin
        ata0-master: type=cdrom, path=disc.iso, status=inserted
        boot: cdrom
        com1: enabled=1, mode=file, dev=console.txt
        com2: enabled=1, mode=file, dev=output.txt
        display_library: term
        sound: driver=dummy
        speaker: enabled=0
        log: bochs.txt
    """)
    # Bochs comes from a later Debian, with a C library of its own.
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{libraries}/pulseaudio"]
    result = subprocess.run(
        [*loader, bochs / "bin" / "bochs-bin", "-q", "-f", "bochsrc"],
        cwd=folder,
        env={"TERM": "vt100", "LTDL_LIBRARY_PATH": str(libraries / "bochs" / "plugins")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIMEOUT,
    )
    assert (folder / "output.txt").exists(), f"see the logs in {folder}\n{result.stderr[-300:]}"
    return (folder / "output.txt").read_text()


def write_disc(script, folder, boot_options):
    guest, root, disc = BUILD / "bochs", folder / "root", folder / "disc"
    for path in (root / "bin", root / "dev", root / "proc", root / "sys", disc):
        path.mkdir(parents=True)

    shutil.copy(guest / "usr/bin/busybox", root / "bin")
    for program in (
        BUILD / "tests/backend_cpu_test",
        BUILD / "tests/list_instruction_sets",
        shutil.which("chrt"),
    ):
        shutil.copy(program, root / "bin")
        for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True)):
            copy = root / library.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
    (root / "init").write_text(f"""#!/bin/busybox sh
        export PATH=/bin GTEST_COLOR=no
        busybox mount -t devtmpfs none /dev
        busybox mount -t proc none /proc
        busybox mount -t sysfs none /sys
        busybox mount -t debugfs none /sys/kernel/debug
        # Linux has two ways to pre-empt even a real-time thread once a second, and these turn them off.
        echo -1 >/proc/sys/kernel/sched_rt_runtime_us
        for runtime in /sys/kernel/debug/sched/*_server/cpu0/runtime; do echo 0 >$runtime; done
        chrt --fifo --pid 1 $$ >/dev/null
        ({script}) >/dev/ttyS1 2>&1
        busybox reboot -f
    """)
    (root / "init").chmod(0o755)
    files = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = ["cpio", "--quiet", "--create", "--format=newc", "-O", disc / "initrd"]
    subprocess.run(archive, cwd=root, input=files.encode(), check=True)

    shutil.copy(next(guest.rglob("vmlinuz*")), disc / "linux")
    shutil.copy(guest / "usr/lib/ISOLINUX/isolinux.bin", disc)
    shutil.copy(guest / "usr/lib/syslinux/modules/bios/ldlinux.c32", disc)
    # Without retpolines Linux patches its thunks, and Bochs goes on running what it had cached of them.
    options = "console=ttyS0,115200 quiet acpi=off panic=-1 reboot=t spectre_v2=retpoline cryptomgr.notests"
    (disc / "isolinux.cfg").write_text(f"default linux initrd=initrd {options} {boot_options}\n")
    boot = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run(["genisoimage", "-quiet", *boot, "-o", folder / "disc.iso", disc], check=True)

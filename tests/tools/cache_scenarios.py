"""`cukiln cache ...` on entries that real compiles made."""

import os

from scenario import ADD, Scenario


class Cache(Scenario):
    def keys(self, *filters):
        return [entry["key"] for entry in self.json("cache", "ls", *filters)["entries"]]

    def file_of(self, key):
        return self.json("cache", "show", key)["path"]

    def test_an_absent_folder_is_empty_and_stays_absent(self):
        self.assertEqual(self.keys(), [])
        self.assert_holds(self.json("cache", "stats"), entries=0)
        self.assert_holds(self.json("cache", "verify"), ok=True)
        self.assert_holds(self.json("cache", "prune", "--max-size", "2G"), removed=0)
        self.assert_holds(self.json("cache", "clear"), removed=0)
        self.assertFalse((self.dir / "cache").exists())

    def test_ls_stats_and_show_agree(self):
        ten, two = self.compile(10, "-o", "ten.cubin")["key"], self.compile(2, "--arch", "sm_80")["key"]
        self.assertEqual(self.keys(), [two, ten])
        self.assertEqual(self.keys("--arch", "sm_80"), [two])
        self.assertIn("add<10>", self.tool("cache", "ls").stdout)
        size = sum(os.path.getsize(self.file_of(key)) for key in (two, ten))
        self.assertEqual(sum(entry["bytes"] for entry in self.json("cache", "ls")["entries"]), size)
        self.assert_holds(self.json("cache", "stats"), entries=2, bytes=size)
        self.assert_holds(
            self.json("cache", "show", ten[:12], "-o", "shown.cubin"), key=ten, kernel="add<10>"
        )
        self.assertEqual(self.read("shown.cubin"), self.read("ten.cubin"))
        self.assertIn("no entry", self.tool("cache", "show", "0" * 32, status=1).stderr)

    def test_damage_is_found_repaired_and_rebuilt(self):
        key = self.compile()["key"]
        path = self.file_of(key)
        self.flip_bit(path)
        self.assertEqual([one["key"] for one in self.json("cache", "verify", status=1)["damaged"]], [key])
        self.assert_holds(self.compile(), origin="compiled")
        self.assert_holds(self.json("cache", "verify"), good=1)
        self.flip_bit(path)
        self.assert_holds(self.json("cache", "verify", "--repair"), removed=1)
        self.assertEqual(self.keys(), [])

    def test_prune_takes_the_least_recently_used_and_clear_only_its_own_files(self):
        old, recent = self.compile(1)["key"], self.compile(2)["key"]
        os.utime(self.file_of(old), (1e9, 1e9))
        limit = str(os.path.getsize(self.file_of(recent)) * 3 // 2)
        self.assert_holds(self.json("cache", "prune", "--max-size", limit, "--dry-run"), removed=1)
        self.assertEqual(self.keys(), [old, recent])
        self.tool("cache", "prune", "--max-size", limit)
        self.assertEqual(self.keys(), [recent])
        self.write("cache/notes.txt", "mine")
        self.assert_holds(self.json("cache", "clear"), removed=1)
        self.assertEqual(self.keys(), [])
        self.assertEqual(self.read("cache/notes.txt"), b"mine")

    def test_explain_names_what_changed_and_compiles_nothing(self):
        explain = ("cache", "explain", "add.cu", "--kernel", "add<1>")
        self.write("add.cu", '#include "tile.h"\n' + ADD)
        self.write("tile.h", "")
        key = self.compile()["key"]
        self.assert_holds(self.json(*explain), hit=True, key=key, differences=[])
        self.write("tile.h", "// edited")
        report = self.json(*explain)
        self.assert_holds(report, hit=False, nearest=key)
        self.assertEqual([difference["name"] for difference in report["differences"]], ["tile.h"])
        self.assertEqual(self.keys(), [key])

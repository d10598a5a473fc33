"""cukiln_add_bundle and cukiln_embed_template, in an outside project on an installed cuKiln."""

import shutil

from scenario import BUILD, SOURCE, Scenario


class OutsideProject(Scenario):
    def build(self):
        self.run_program("cmake", "--build", "build")
        return self.read("build/frozen_serving_sample.bundle")

    def test_a_header_edit_reaches_program_and_bundle_which_then_serve_alone(self):
        self.run_program("cmake", "--install", BUILD, "--prefix", self.dir / "prefix")
        self.assertTrue((self.dir / "prefix/share/cukiln/manifest.schema.json").exists())
        shutil.copytree(SOURCE / "samples/frozen_serving", self.dir / "engine")
        self.run_program("cmake", "-S", "engine", "-B", "build", f"-DCMAKE_PREFIX_PATH={self.dir}/prefix")
        old_bundle = self.build()
        (self.dir / "old.bundle").write_bytes(old_bundle)

        header = "engine/kernels/leaky_relu.cuh"
        self.write(header, self.read(header).decode() + '// "edited" ??/ \\ é\n')
        self.assertTrue(self.build() != old_bundle)

        shutil.rmtree(self.dir / "engine")
        shutil.rmtree(self.dir / "cache")
        self.env.update(CUKILN_NVRTC="/absent")
        program = self.dir / "build/frozen_serving_sample"
        self.assertIn("activate<4096>: bundle", self.run_program(program).stdout)
        self.assertIn("frozen", self.run_program(program, "old.bundle", status=1).stderr)

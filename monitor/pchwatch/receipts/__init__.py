"""Remember what each output was made from, keep that with the cache, and hold hits against it.

`book` is the way in. It takes each compile from `subjects`. `recipes` describes its command and
toolchain, `inputs` lists what it read, `surroundings` what it could have found, and `bases` its
PCHs and modules. `asking` and `requests` add what it asked the cache for, by which a miss is
explained. `make` puts those into a pack, `compare` holds a pack against the disk, and both see that
through `disk`. `project` keeps one project's packs, `naming` names it, `shelf` is its stored form,
and `stores` says where that lies.
"""

# For `semlink serve`. Paths start at this file's folder, and {name} stands for each stream's name.
defaults:
  key_file: keys/{name}.key
  two_way: true
  out: out/{name}.mkv
  max_fps: 15
  max_size: 1280x720

streams:
  - name: gate
    port: 5601
  - name: yard
    port: 5602
    record: out/yard.sem

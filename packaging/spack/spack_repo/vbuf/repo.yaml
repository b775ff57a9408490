repo:
  namespace: vbuf
  api: v2.0

load_from:
  - python_module: revue_assets

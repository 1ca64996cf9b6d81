"""What every report is made of: pages, tables and pictures."""

SELECT FROM entitled.analyze_outgrown()
